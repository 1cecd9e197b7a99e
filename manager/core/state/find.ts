import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { someNames } from '../../../shared/util/text.ts';
import type { Node, Service } from './records.ts';
import type { State } from './state.ts';

// Looks up the node, service or stack that a user named. An unknown name is refused, with the nearest match as a hint.

export function findNode(state: State, nameOrId: string): Node {
  const node = state.nodesByName.get(nameOrId) ?? state.nodes.get(nameOrId);
  if (node) return node;
  throw new Refusal('not-found', `there is no node ${nameOrId}${didYouMean(nameOrId, state.nodesByName.keys())}`);
}

function serviceHint(state: State, name: string, others: Iterable<string>): string {
  const unprefixed = [...state.services.values()].find((service) => service.name === `${service.stack}_${name}`);
  return unprefixed ? `; did you mean ${unprefixed.name}?` : didYouMean(name, [...state.services.keys(), ...others]);
}

export function findService(state: State, name: string): Service {
  const service = state.services.get(name);
  if (service) return service;
  throw new Refusal('not-found', `there is no service ${name}${serviceHint(state, name, [])}`);
}

export function findStack(state: State, name: string): Service[] {
  const services = [...state.servicesByStack.of(name).values()];
  if (services.length > 0) return services;
  const stacks = [...state.services.values()]
    .filter((service) => service.name === name || service.name === `${service.stack}_${name}`)
    .map(({ stack }) => stack);
  const hint =
    stacks.length > 0
      ? `; that is a service of the stack${stacks.length > 1 ? 's' : ''} ${someNames(stacks)}, and this command takes only a whole stack`
      : didYouMean(name, state.servicesByStack.names());
  throw new Refusal('not-found', `there is no stack ${name}${hint}`);
}

/** A stack, or one service of it. */
export interface Scope {
  stack: string;
  /** Undefined for the whole stack. */
  service: Service | undefined;
}

/** The stack or service of that name. Where there is one of each, `stack/NAME` or `service/NAME` says which. */
export function findScope(state: State, text: string): Scope {
  const [, kind, name = text] = /^(stack|service)\/(.*)$/s.exec(text) ?? [];
  if (kind === 'stack' && findStack(state, name)) return { stack: name, service: undefined };
  const service = kind ? findService(state, name) : state.services.get(name);
  const isStack = !kind && state.servicesByStack.of(name).size > 0;
  if (service && isStack)
    throw new InputError(
      `${name} is both a stack and a service of the stack ${service.stack}; write stack/${name} or service/${name}`,
    );
  if (service || isStack) return { stack: service?.stack ?? name, service };
  const hint = serviceHint(state, name, state.servicesByStack.names());
  throw new Refusal('not-found', `there is no stack or service ${name}${hint}`);
}

/** The services that a scope has now. */
export function servicesIn(state: State, { stack, service }: Scope): Service[] {
  if (!service) return [...state.servicesByStack.of(stack).values()];
  return [state.services.get(service.name) ?? []].flat();
}

/** The services that these names of stacks and services stand for, each once. */
export function findServices(state: State, ...names: string[]): Service[] {
  return [...new Set(names.flatMap((name) => servicesIn(state, findScope(state, name))))];
}

/** A node's name for a message, whether or not the node still exists. */
export function nodeNameOf(state: State, nodeId: string | undefined): string {
  return state.nodes.get(nodeId)?.name ?? 'a removed node';
}

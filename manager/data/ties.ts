import type { Tie, Ties } from '../scheduler/filter.ts';
import { baseOf, isPerNode } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { type Group, groupOf, isEligible, type Seat, seatsOf } from './groups.ts';
import { dataOf, describe, nameOn, presenceOn } from './mounts.ts';
import { volumesOf } from './moves.ts';
import { anchorOf, nextUnitOrder, obstacleToUnit } from './unit.ts';
import { type Want, Wants } from './wants.ts';
import { howToChoose, namesOf, wayBack, waysOut, whatIsShared, whereItIs } from './words.ts';

/** Whether anything but the nodes themselves can have a say in where a spec's tasks go. */
export function mayBeTied(state: State, spec: Spec): boolean {
  return dataOf(state, spec).length > 0 || spec.container.shares !== undefined || groupOf(state, spec) !== undefined;
}

function commonNodes(ties: Tie[]): string[] | undefined {
  const [first, ...rest] = ties.flatMap(({ nodeIds }) => (nodeIds ? [nodeIds] : []));
  return first && [...first].filter((id) => rest.every((nodeIds) => nodeIds.has(id)));
}

function areCompatible(ties: Tie[]): boolean {
  return commonNodes(ties)?.length !== 0;
}

/** Works out what ties a spec's tasks to nodes, for one look at the state. */
export class TieFinder {
  private readonly state: State;
  private readonly spec: Spec;
  private readonly service: Service | undefined;
  private readonly group: Group | undefined;
  private readonly wants = new Map<Spec, Wants>();

  constructor(state: State, spec: Spec) {
    this.state = state;
    this.spec = spec;
    this.service = mayBeTied(state, spec) ? state.services.get(spec.service) : undefined;
    this.group = groupOf(state, spec);
  }

  /** For a task that has no node, or for the one that would replace it. Nothing, if it may go anywhere. */
  of(task: Task): Ties | undefined {
    const { state, service, group } = this;
    if (!service) return undefined;
    const seat = { service, base: baseOf(task), slot: task.slot, tasks: state.slotTasks(service.name, task.slot) };
    const wants = this.wantsOf(this.spec).of(seat);
    const rules = [...this.moves(seat, wants), ...this.firm(wants)];
    const unit = group && this.withUnit(task, group, seat, rules, wants);
    if (!unit?.anchor) rules.push(...this.undecided(wants, rules));
    const liked = wants.filter(({ strength }) => strength === 'likes');
    if (rules.length === 0 && liked.length === 0 && !unit) return undefined;
    return { rules, nodeIds: commonNodes(rules), liked: liked.map(({ nodes }) => nodes), ...unit };
  }

  /** A wrong pick among copies would stick, so none is made while more than one is left. */
  private undecided(wants: Want[], rules: Tie[]): Tie[] {
    const { state, spec, group } = this;
    const choices = wants.filter(({ isChoice }) => isChoice);
    const allowed = choices.length > 0 ? commonNodes(rules) : undefined;
    for (const { mounted, nodes } of choices) {
      const left = (allowed ?? [...nodes.keys()])
        .flatMap((id) => (nodes.has(id) ? (state.nodes.get(id) ?? []) : []))
        .filter((node) => (group ? group.eligible.has(node) : isEligible(state, spec, node)));
      if (left.length < 2) continue;
      const reason = `${describe(mounted)} is on ${namesOf(left)}, and Berth can't tell which has the data`;
      return [{ filter: 'data', reason, nodeIds: new Set(), objection: () => reason, fix: () => howToChoose(mounted) }];
    }
    return [];
  }

  private wantsOf(spec: Spec): Wants {
    const wants = this.wants.get(spec) ?? new Wants(this.state, spec, this.group);
    this.wants.set(spec, wants);
    return wants;
  }

  private firm(wants: Want[]): Tie[] {
    return wants.filter(({ strength }) => strength !== 'likes').map((want) => this.tieOf(want));
  }

  private tieOf(want: Want): Tie {
    const { state, group } = this;
    const { mounted, nodes } = want;
    const whose = group && want.service !== this.spec.service ? `${whatIsShared(group)}, and ` : '';
    if (want.strength === 'exists') {
      return {
        filter: 'data',
        objection: (node) =>
          nodes.has(node.id) || presenceOn(state, node, mounted) !== 'missing'
            ? undefined
            : `has no ${mounted.name}, and a task of ${want.service} moves only to where that is`,
        fix: (node) => `mount or copy ${mounted.name} on ${node?.name ?? 'another node'}, and deploy again`,
      };
    }
    const reason = `${whose}${whereItIs(state, want)}`;
    return {
      filter: 'data',
      reason,
      nodeIds: new Set(nodes.keys()),
      objection: ({ id }) => (nodes.has(id) ? undefined : reason),
      fix: (node) => waysOut(state, want, node?.name),
    };
  }

  /** A slot whose copy of the volume is on a third node has nothing to do with its move. */
  private moves({ service, base }: Seat, wants: Want[]): Tie[] {
    const { state } = this;
    const { tables, setAsideByNode } = state.volumes;
    const [firstAside] = setAsideByNode.names();
    if (tables.volumeMove.size === 0 && firstAside === undefined) return [];
    const volumes = volumesOf(state, this.spec, base);
    const moving = volumes.flatMap((volume): Tie[] => {
      const move = tables.volumeMove.get(volume.name);
      if (!move) return [];
      const ends = [move.fromNodeId, move.toNodeId];
      const pin = wants.find(({ strength, mounted }) => strength === 'pin' && mounted.name === volume.name);
      if (isPerNode(service) ? !ends.includes(base) : pin && !ends.some((id) => pin.nodes.has(id))) return [];
      const [from, to] = ends.map((id) => state.nodes.get(id)?.name ?? 'a removed node');
      const reason = `${describe(volume)} is being moved from ${from} to ${to}`;
      const fix = (): string => 'it starts when the move is over';
      return [{ filter: 'data', reason, nodeIds: new Set(), objection: () => reason, fix }];
    });
    if (moving.length > 0 || volumes.length === 0) return moving;
    const asideOn = (node: Node | undefined) =>
      volumes.flatMap((volume) => setAsideByNode.of(node?.id ?? '').get(nameOn(node, volume)) ?? [])[0];
    if (![...setAsideByNode.names()].some((id) => asideOn(state.nodes.get(id)))) return [];
    return [
      {
        filter: 'data',
        objection(node) {
          const aside = asideOn(node);
          return (
            aside && `has ${aside.what === 'copy' ? 'half a copy' : 'the old copy'} of ${aside.volume} from a move`
          );
        },
        fix(node) {
          const aside = asideOn(node);
          return aside?.what === 'original' && node
            ? wayBack(aside.volume, node.name)
            : 'it is discarded when its node is connected';
        },
      },
    ];
  }

  /**
   * Adds what the rest of the unit asks. Slots that have written on different nodes already can't be brought together,
   * and each then goes by its own data, or it could never be restarted.
   */
  private withUnit(task: Task, group: Group, own: Seat, rules: Tie[], wants: Want[]): Partial<Ties> | undefined {
    const { state } = this;
    const others = seatsOf(state, group, own.base).filter(
      ({ service, base }) => service.name !== own.service.name || base !== own.base,
    );
    const pins = this.firm(others.flatMap(({ service, base }) => this.wantsOf(service.spec).pinsOf(base)));
    if (!areCompatible([...rules, ...pins])) return undefined;
    rules.push(...pins);
    const seats = [own, ...others];
    const unit = { company: new Set(others.map(({ service }) => service.name)), unitOrder: nextUnitOrder(seats) };
    const isAllowed = (node: Node): boolean => rules.every((tie) => tie.objection(node) === undefined);
    const anchor = anchorOf(state, task, group, seats, isAllowed);
    if (anchor) {
      const reason = `${whatIsShared(group)}, and are on ${anchor.name}`;
      const objection = ({ id }: Node): string | undefined => (id === anchor.id ? undefined : reason);
      rules.push({ filter: 'together', reason, nodeIds: new Set([anchor.id]), objection });
      return { ...unit, anchor };
    }
    const theirs = others.flatMap((seat) => this.wantsOf(seat.service.spec).of(seat));
    for (const tie of this.firm(theirs.filter(({ strength }) => strength !== 'pin'))) {
      if (areCompatible([...rules, tie])) rules.push(tie);
    }
    wants.push(...theirs);
    rules.push({
      filter: 'together',
      reason: `${whatIsShared(group)}, and need one node for all`,
      objection(node) {
        const obstacle = obstacleToUnit(state, group, seats, node);
        return obstacle && `can't take the whole group (${obstacle})`;
      },
      fix: (node) => `make room for all of them on ${node?.name ?? 'one node'}`,
    });
    return unit;
  }
}

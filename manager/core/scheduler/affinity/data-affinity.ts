import { shortVolumeName } from '../../../../shared/model/storage.ts';
import { nodeNameOf } from '../../state/find.ts';
import type { Data } from '../../state/pins.ts';
import { baseOf, isPerNode } from '../../state/queries.ts';
import type { Node, Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { type MarkRecord, stopsTasks } from '../../state/volumes.ts';
import { awaitedMarks } from '../../storage/marks.ts';
import { howToChoose, howToUseAside, namesOf, whatHappensTo, whyAside } from '../../storage/messages.ts';
import { dataNameOf, describe, presenceOn } from '../../storage/mounts.ts';
import { isPartOf, mountedBy } from '../../storage/repinning.ts';
import type { Affinity, TaskAffinity } from '../filter.ts';
import { type GroupInstance, scoreNodes } from './group-instance.ts';
import { type Group, groupOf, isEligible, type MemberSlot } from './groups.ts';
import { fixesFor, whatIsShared, whereItIs } from './messages.ts';
import { type MountAffinity, MountAffinityFinder } from './mount-affinity.ts';

// Turns what a slot's mounts and group ask for into the affinity rules that the filters enforce.

/** The nodes that every rule with `nodeIds` allows. Undefined if no rule lists nodes. */
export function commonNodes(rules: Affinity[]): string[] | undefined {
  const [first, ...rest] = rules.flatMap(({ nodeIds }) => (nodeIds ? [nodeIds] : []));
  return first && [...first].filter((id) => rest.every((nodeIds) => nodeIds.has(id)));
}

/** A rule that holds a task to the node of its group or project. */
export function onlyOn(nodeId: string, reason: string, fix?: string): Affinity {
  const rule: Affinity = {
    filter: 'together',
    reason,
    nodeIds: new Set([nodeId]),
    objection: ({ id }) => (id === nodeId ? undefined : reason),
  };
  return fix ? { ...rule, fix: () => fix } : rule;
}

/** The distinct scores from the highest down, and then 0 for the nodes that have no score. */
export function distinctScores(scores: Map<string, number>): Set<number> {
  return new Set([...[...scores.values()].sort((a, b) => b - a), 0]);
}

function areCompatible(rules: Affinity[]): boolean {
  return commonNodes(rules)?.length !== 0;
}

/** Builds the affinity of one spec's tasks from their data and their group. It is valid until the state changes. */
export class DataAffinityFinder {
  private readonly state: State;
  private readonly spec: Spec;
  private readonly group: Group | undefined;
  private readonly mountFinder: MountAffinityFinder;
  private awaited: MarkRecord[] | undefined;

  constructor(state: State, spec: Spec) {
    this.state = state;
    this.spec = spec;
    this.group = groupOf(state, spec);
    this.mountFinder = new MountAffinityFinder(state, spec, this.group);
  }

  /** What a slot's own data asks for, without its group or project. */
  ofSlot(memberSlot: MemberSlot): { mountAffinities: MountAffinity[]; rules: Affinity[] } {
    const mountAffinities = this.mountFinder.of(memberSlot);
    return {
      mountAffinities,
      rules: [
        ...this.markRules(memberSlot, mountAffinities),
        ...this.moveRules(memberSlot, mountAffinities),
        ...this.requiredRules(mountAffinities),
      ],
    };
  }

  /** The task's whole affinity, with `projectRule` if its project has chosen a node. Undefined if any node will do. */
  of(
    task: Task,
    service: Service,
    instance: GroupInstance | undefined,
    projectRule: Affinity | undefined,
  ): TaskAffinity | undefined {
    const tasks = this.state.slotTasks(service.name, task.slot);
    const { mountAffinities, rules } = this.ofSlot({ service, base: baseOf(task), slot: task.slot, tasks });
    if (projectRule) rules.push(projectRule);
    const together =
      instance && this.group && this.withGroupInstance(task, this.group, instance, rules, mountAffinities);
    // The project's choice of node says nothing about which copy has the data, so it must not settle an ambiguity.
    const dataRules = rules.filter((rule) => rule !== projectRule);
    if (!together?.anchor) rules.push(...this.ambiguityRules(mountAffinities, dataRules));
    const scores = scoreNodes(mountAffinities);
    if (rules.length === 0 && scores.size === 0 && !together) return undefined;
    return { rules, nodeIds: commonNodes(rules), scores, ...together };
  }

  /**
   * Makes the task wait while several allowed nodes have a non-empty copy of its data. The slot would be pinned to
   * whichever copy it got, so a wrong guess would be permanent.
   */
  private ambiguityRules(mountAffinities: MountAffinity[], rules: Affinity[]): Affinity[] {
    const { state, spec, group } = this;
    const choices = mountAffinities.filter(({ isChoice }) => isChoice);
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

  private requiredRules(mountAffinities: MountAffinity[]): Affinity[] {
    return mountAffinities
      .filter(({ strength }) => strength !== 'preferred')
      .map((mountAffinity) => this.ruleOf(mountAffinity));
  }

  private ruleOf(mountAffinity: MountAffinity): Affinity {
    const { state, group } = this;
    const { mounted, nodes } = mountAffinity;
    const whose = group && mountAffinity.service !== this.spec.service ? `${whatIsShared(group)}, and ` : '';
    if (mountAffinity.strength === 'exists') {
      return {
        filter: 'data',
        objection: (node) =>
          nodes.has(node.id) || presenceOn(state, node, mounted) !== 'missing'
            ? undefined
            : `has no ${mounted.name}, and a task of ${mountAffinity.service} moves only to where that is`,
        fix: (node) => `mount or copy ${mounted.name} on ${node?.name ?? 'another node'}, and deploy again`,
      };
    }
    const reason = `${whose}${whereItIs(state, mountAffinity)}`;
    return {
      filter: 'data',
      reason,
      nodeIds: new Set(nodes.keys()),
      objection: ({ id }) => (nodes.has(id) ? undefined : reason),
      fix: (node) => fixesFor(state, mountAffinity, node?.name),
    };
  }

  /** After `--use-original`, a task waits until the node knows that its copy is live, or the agent would hold it. */
  private markRules({ service, base }: MemberSlot, mountAffinities: MountAffinity[]): Affinity[] {
    const { state } = this;
    this.awaited ??= awaitedMarks(state);
    return this.awaited.flatMap(({ nodeId, volume }): Affinity[] => {
      const isIt = (data: Data): boolean => dataNameOf(state.nodes.get(nodeId), data) === volume;
      const usesIt = isPerNode(service)
        ? base === nodeId && mountedBy(state, this.spec, base).some(isIt)
        : mountAffinities.some(({ mounted, nodes }) => nodes.has(nodeId) && isIt(mounted));
      if (!usesIt) return [];
      const node = nodeNameOf(state, nodeId);
      const reason = `${node} has yet to hear that its copy of ${shortVolumeName(volume)} is in use again`;
      const fix = (): string => "it starts when the node has; if that takes long, the manager's log says why";
      return [{ filter: 'data', reason, nodeIds: new Set(), objection: () => reason, fix }];
    });
  }

  /**
   * Rules for `berth volume move`. A task waits while one of its volumes is being moved, and never goes to a node where
   * a move has set a copy of that volume aside.
   */
  private moveRules({ service, base }: MemberSlot, mountAffinities: MountAffinity[]): Affinity[] {
    const { state } = this;
    const { tables, setAsideByNode } = state.volumes;
    const [firstAside] = setAsideByNode.names();
    if (tables.volumeMove.size === 0 && firstAside === undefined) return [];
    const volumes = mountedBy(state, this.spec, base);
    const moving = volumes.flatMap((volume): Affinity[] => {
      const move = [...tables.volumeMove.values()].find((each) => isPartOf(each.volume, dataNameOf(undefined, volume)));
      if (!move || !stopsTasks(move)) return [];
      const ends = [move.fromNodeId, move.toNodeId];
      const pin = mountAffinities.find(({ strength, mounted }) => strength === 'pin' && mounted.name === volume.name);
      // The slot uses a third node's volume of the same name, so this move doesn't concern it.
      if (isPerNode(service) ? !ends.includes(base) : pin && !ends.some((id) => pin.nodes.has(id))) return [];
      const [from, to] = ends.map((id) => nodeNameOf(state, id));
      const reason = `${whatHappensTo(move)}${from === to ? '' : ` from ${from} to ${to}`}`;
      const fix = (): string => `it starts when the ${move.staged?.kind ?? 'move'} is over`;
      return [{ filter: 'data', reason, nodeIds: new Set(), objection: () => reason, fix }];
    });
    if (moving.length > 0 || volumes.length === 0) return moving;
    const asideOn = (node: Node | undefined) =>
      volumes.flatMap((volume) => setAsideByNode.of(node?.id ?? '').get(dataNameOf(node, volume)) ?? [])[0];
    if (![...setAsideByNode.names()].some((id) => asideOn(state.nodes.get(id)))) return [];
    return [
      {
        filter: 'data',
        objection(node) {
          const aside = asideOn(node);
          return aside && whyAside(aside);
        },
        fix(node) {
          const aside = asideOn(node);
          if (aside?.what !== 'original') return 'it is discarded when its node is connected';
          // The ways that keep the slot's live copy come before an old one.
          const live = mountAffinities.find(
            ({ strength, mounted, nodes }) =>
              strength === 'pin' &&
              dataNameOf(node, mounted) === aside.volume &&
              ![...nodes.keys()].some((id) => setAsideByNode.of(id).has(aside.volume)),
          );
          return live ? fixesFor(state, live) : howToUseAside(state, aside);
        },
      },
    ];
  }

  /**
   * Appends the rules of the task's group to `rules`, and what the other slots' mounts require to `mountAffinities`. It
   * adds nothing if the slots are pinned to different nodes already: each then follows its own data, since it could
   * otherwise never be restarted.
   */
  private withGroupInstance(
    task: Task,
    group: Group,
    instance: GroupInstance,
    rules: Affinity[],
    mountAffinities: MountAffinity[],
  ): Partial<TaskAffinity> | undefined {
    const pins = this.requiredRules(instance.pinsOfOthers(task));
    if (!areCompatible([...rules, ...pins])) return undefined;
    rules.push(...pins);
    const together = { placedWith: group.names, unitOrder: instance.nextOrder };
    const anchor = instance.anchorFor(task, (node) => rules.every((rule) => rule.objection(node) === undefined));
    if (anchor) {
      rules.push(onlyOn(anchor.id, `${whatIsShared(group)}, and are on ${anchor.name}`));
      return { ...together, anchor };
    }
    // No member has a node to join, so this task chooses for all: it needs their data, and room for all of them.
    const { required, scores } = instance.dataOfOthers(task);
    for (const rule of this.requiredRules(required)) if (areCompatible([...rules, rule])) rules.push(rule);
    mountAffinities.push(...required);
    rules.push({
      filter: 'together',
      reason: `${whatIsShared(group)}, and need one node for all`,
      objection(node) {
        const obstacle = instance.obstacleOn(node);
        return obstacle && `can't take the whole group (${obstacle})`;
      },
      fix: (node) => `make room for all of them on ${node?.name ?? 'one node'}`,
    });
    return { ...together, scores };
  }
}

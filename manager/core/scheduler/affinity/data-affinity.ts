import { baseOf, isPerNode } from '../../state/queries.ts';
import type { Node, Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { howToChoose, namesOf, wayBack } from '../../storage/messages.ts';
import { describe, nameOn, presenceOn } from '../../storage/mounts.ts';
import { volumesOf } from '../../storage/repinning.ts';
import type { Affinity, TaskAffinity } from '../filter.ts';
import { type Group, groupOf, isEligible, type Seat } from './groups.ts';
import { waysOut, whatIsShared, whereItIs } from './messages.ts';
import { countLikes, type Unit } from './unit.ts';
import { type Want, Wants } from './wants.ts';

// Turns what a slot's mounts and group ask for into the affinity rules that the filters enforce.

/** The nodes that every rule with `nodeIds` allows. Undefined if no rule lists nodes. */
export function commonNodes(ties: Affinity[]): string[] | undefined {
  const [first, ...rest] = ties.flatMap(({ nodeIds }) => (nodeIds ? [nodeIds] : []));
  return first && [...first].filter((id) => rest.every((nodeIds) => nodeIds.has(id)));
}

/** A rule that holds a task to the node of its group or project. */
export function onlyOn(nodeId: string, reason: string, fix?: string): Affinity {
  const tie: Affinity = {
    filter: 'together',
    reason,
    nodeIds: new Set([nodeId]),
    objection: ({ id }) => (id === nodeId ? undefined : reason),
  };
  return fix ? { ...tie, fix: () => fix } : tie;
}

/** The distinct scores from the highest down, and then 0 for the nodes that have no score. */
export function likeCounts(likes: Map<string, number>): Set<number> {
  return new Set([...[...likes.values()].sort((a, b) => b - a), 0]);
}

function areCompatible(ties: Affinity[]): boolean {
  return commonNodes(ties)?.length !== 0;
}

/** Builds the affinity of one spec's tasks from their data and their group. It is valid until the state changes. */
export class DataAffinityFinder {
  private readonly state: State;
  private readonly spec: Spec;
  private readonly group: Group | undefined;
  private readonly wants: Wants;

  constructor(state: State, spec: Spec) {
    this.state = state;
    this.spec = spec;
    this.group = groupOf(state, spec);
    this.wants = new Wants(state, spec, this.group);
  }

  /** What a slot's own data asks for, without its group or project. */
  ofSeat(seat: Seat): { wants: Want[]; rules: Affinity[] } {
    const wants = this.wants.of(seat);
    return { wants, rules: [...this.moves(seat, wants), ...this.firm(wants)] };
  }

  /** The task's whole affinity, with `projectRule` if its project has chosen a node. Undefined if any node will do. */
  of(task: Task, service: Service, unit: Unit | undefined, ofProject: Affinity | undefined): TaskAffinity | undefined {
    const tasks = this.state.slotTasks(service.name, task.slot);
    const { wants, rules } = this.ofSeat({ service, base: baseOf(task), slot: task.slot, tasks });
    if (ofProject) rules.push(ofProject);
    const together = unit && this.group && this.withUnit(task, this.group, unit, rules, wants);
    // The project's choice of node says nothing about which copy has the data, so it must not settle an ambiguity.
    const telling = rules.filter((tie) => tie !== ofProject);
    if (!together?.anchor) rules.push(...this.undecided(wants, telling));
    const likes = countLikes(wants);
    if (rules.length === 0 && likes.size === 0 && !together) return undefined;
    return { rules, nodeIds: commonNodes(rules), likes, ...together };
  }

  /**
   * Makes the task wait while several allowed nodes have a non-empty copy of its data. The slot would be pinned to
   * whichever copy it got, so a wrong guess would be permanent.
   */
  private undecided(wants: Want[], rules: Affinity[]): Affinity[] {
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

  private firm(wants: Want[]): Affinity[] {
    return wants.filter(({ strength }) => strength !== 'likes').map((want) => this.tieOf(want));
  }

  private tieOf(want: Want): Affinity {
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

  /**
   * Rules for `berth volume move`. A task waits while one of its volumes is being moved, and never goes to a node where
   * a move has set a copy of that volume aside.
   */
  private moves({ service, base }: Seat, wants: Want[]): Affinity[] {
    const { state } = this;
    const { tables, setAsideByNode } = state.volumes;
    const [firstAside] = setAsideByNode.names();
    if (tables.volumeMove.size === 0 && firstAside === undefined) return [];
    const volumes = volumesOf(state, this.spec, base);
    const moving = volumes.flatMap((volume): Affinity[] => {
      const move = tables.volumeMove.get(volume.name);
      if (!move) return [];
      const ends = [move.fromNodeId, move.toNodeId];
      const pin = wants.find(({ strength, mounted }) => strength === 'pin' && mounted.name === volume.name);
      // The slot uses a third node's volume of the same name, so this move doesn't concern it.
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
   * Appends the rules of the task's group to `rules`, and what the other slots' mounts require to `mountAffinities`. It
   * adds nothing if the slots are pinned to different nodes already: each then follows its own data, since it could
   * otherwise never be restarted.
   */
  private withUnit(
    task: Task,
    group: Group,
    unit: Unit,
    rules: Affinity[],
    wants: Want[],
  ): Partial<TaskAffinity> | undefined {
    const pins = this.firm(unit.pinsBeside(task));
    if (!areCompatible([...rules, ...pins])) return undefined;
    rules.push(...pins);
    const together = { company: group.names, unitOrder: unit.nextOrder };
    const anchor = unit.anchorFor(task, (node) => rules.every((tie) => tie.objection(node) === undefined));
    if (anchor) {
      rules.push(onlyOn(anchor.id, `${whatIsShared(group)}, and are on ${anchor.name}`));
      return { ...together, anchor };
    }
    // No member has a node to join, so this task chooses for all: it needs their data, and room for all of them.
    const { firm, likes } = unit.dataBeside(task);
    for (const tie of this.firm(firm)) if (areCompatible([...rules, tie])) rules.push(tie);
    wants.push(...firm);
    rules.push({
      filter: 'together',
      reason: `${whatIsShared(group)}, and need one node for all`,
      objection(node) {
        const obstacle = unit.obstacleOn(node);
        return obstacle && `can't take the whole group (${obstacle})`;
      },
      fix: (node) => `make room for all of them on ${node?.name ?? 'one node'}`,
    });
    return { ...together, likes };
  }
}

import { IMAGE_PROGRAM, imageName, sharedDataMount, type Writer, writerOf } from '../../../shared/model/writers.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { Refusal, Unconfirmed } from '../../../shared/util/errors.ts';
import { isEligible } from '../scheduler/affinity/groups.ts';
import { dataKey, type Pin } from '../state/pins.ts';
import { isAnswering, isPerNode, someOf } from '../state/queries.ts';
import type { Node, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { inWords, namesOf } from '../storage/messages.ts';
import {
  anonymousPinsOf,
  composeHomeOf,
  dataOf,
  describe,
  holdsData,
  inSlot,
  isLocalOn,
  isPerSlot,
  isSharedOn,
  type Mounted,
  mountedOf,
  mountsOf,
  nodesWith,
  nodesWithUnmounted,
  presenceOn,
} from '../storage/mounts.ts';
import { hadContainer, isSentAway } from '../storage/pinning.ts';
import { solelyWritten } from '../storage/writers.ts';

// The one point that every change to a service passes: deploy, scale, rollback and restart. It compares a stack's services
// before and after, and refuses what would start one without its data, or beside a twin, until the user confirms.

const DATA_VARIABLE = /(^|_)(PG)?DATA(_?DIR|_?PATH|_?FOLDER)?$/;

/** What the user has said of a change, and what was learnt from the nodes for it. */
export interface Consent {
  isForced?: boolean | undefined;
  /** Those that were found outside the state. */
  risks?: string[];
  /** Nodes that could not be asked what they have. */
  unheard?: Node[];
  /** Running containers that are not the cluster's. */
  foreign?: (Writer & { container: string; node: string })[];
}

/** Something that a service has had data in. `where` is ` on NODE`, or nothing for a share. */
interface Had {
  mounted: Mounted;
  where: string;
  pins: Pin[];
}

/** A service as it was before a change. After `rm`, only its pins are left. */
interface Before {
  service: Service | undefined;
  had: Had[];
}

interface Change extends Before {
  after: Service;
}

function isActive(service: Service | undefined): service is Service {
  return service !== undefined && (isPerNode(service) || service.replicas > 0);
}

function hasFilesAnywhere(state: State, mounted: Mounted): boolean {
  return nodesWith(state, mounted).some((node) => holdsData(state, node, mounted));
}

/** Only a node that answers, and shows it empty, rules data out. */
function mayHaveData(state: State, pin: Pin, unheard: Node[]): boolean {
  const node = state.nodes.get(pin.nodeId);
  if (!node || !isAnswering(state, node.id) || pin.isAnonymous) return true;
  if (unheard.some(({ id }) => id === node.id)) return pin.unprovenBy === undefined;
  const presence = presenceOn(state, node, pin);
  return presence === 'there' ? holdsData(state, node, pin) : pin.unprovenBy === undefined;
}

function pinned(state: State, mounted: Mounted, pins: Pin[], unheard: Node[]): Had[] {
  const full = pins.filter((pin) => mayHaveData(state, pin, unheard));
  return full.length > 0
    ? [{ mounted, where: ` on ${inWords(full.map(({ nodeName }) => nodeName))}`, pins: full }]
    : [];
}

function dataHadBy(state: State, name: string, service: Service | undefined, unheard: Node[]): Had[] {
  const pins = [...state.pins.byService.of(name).values()];
  if (!service) {
    const plain = { writes: true, sticky: undefined, isLifted: false, isExternal: false, isNetworked: false };
    return pins.flatMap((pin) =>
      pin.target && !pin.isLeft ? pinned(state, { ...plain, ...pin, target: pin.target }, [pin], unheard) : [],
    );
  }
  const data = dataOf(state, service.spec);
  const hasRun = data.length > 0 && state.tasksOf(name).some(hadContainer);
  return data.flatMap((mounted) => {
    if (mounted.kind === 'volume' && mounted.isLifted && !mounted.isNetworked) return [];
    const own = pins.filter((pin) =>
      isPerSlot(service.spec, mounted) ? pin.target === mounted.target : dataKey(pin) === dataKey(mounted),
    );
    if (own.length > 0) return pinned(state, mounted, own, unheard);
    const isUnmounted = nodesWithUnmounted(state, mounted).length > 0;
    // No pin says that a share was written to, and the tasks that did so may be forgotten, as after rm.
    const mayHaveRun = hasRun || (mounted.kind === 'path' && isSharedOn(state, undefined, mounted));
    return mayHaveRun && (mounted.isNetworked || isUnmounted || hasFilesAnywhere(state, mounted))
      ? [{ mounted, where: '', pins: [] }]
      : [];
  });
}

function writerOfService({ stack, name, spec }: Service): Writer {
  return writerOf(stack, name, spec.container, spec.placement.multiWriter);
}

/** Whether the service, after the change, has at that target what it had there. */
function keeps(state: State, { service, after }: Change, { mounted, pins }: Had, next: Mounted | undefined): boolean {
  const sourceAt = (of: Service): string | undefined =>
    writerOfService(of).mounts.find(({ target }) => target === mounted.target)?.source;
  if (next?.isNetworked && service) return sourceAt(service) === sourceAt(after);
  const now = next ? [next, inSlot(next, after.spec, pins[0]?.slot ?? '1')] : anonymousPinsOf(state, after.spec);
  return now.some((each) => dataKey(each) === dataKey(mounted));
}

/** What the service now has at that target, if that is not the data that it had there. */
function replacementOf(state: State, change: Change, had: Had): string | undefined {
  const [{ spec }, { mounted, pins }] = [change.after, had];
  const mount = spec.container.mounts?.find(({ target }) => target === mounted.target);
  const [next] = mount ? mountedOf(spec, mount) : [];
  const [from, project] = [state.nodes.get(pins[0]?.nodeId), state.nodes.get(spec.placement.projectNodeId)];
  if (next && project && pins.length > 0 && project !== from && isSentAway(spec, next))
    return holdsData(state, project, next) ? undefined : `the empty ${next.name} on ${project.name}`;
  if (keeps(state, change, had, next)) return undefined;
  if (!mounted.writes)
    return next && !next.isNetworked && !hasFilesAnywhere(state, next) ? `the empty ${next.name}` : undefined;
  // The user has moved or renamed the folder.
  if (next && from && presenceOn(state, from, mounted) === 'missing' && holdsData(state, from, next)) return undefined;
  return next ? describe(next) : 'nothing that is kept';
}

function leftData(state: State, change: Change): string[] {
  return change.had.flatMap((had) => {
    const [replacement, { mounted, where }] = [replacementOf(state, change, had), had];
    if (!replacement) return [];
    for (const pin of had.pins) state.pins.tables.pin.put({ ...pin, isLeft: true });
    return `${change.after.name} would get ${replacement} at ${mounted.target}, in place of ${describe(mounted)}${where}, which has its data; that is kept, but not copied`;
  });
}

/** A service that has left the stack, now or earlier, with what it has had data in. */
interface Former {
  name: string;
  image: string;
  had: Had[];
}

/** The stack's services that an earlier `rm` or deploy removed, with their anonymous volumes, which no other name can mount. */
function removedEarlier(state: State, stack: string): Former[] {
  const isOfOtherStack = (name: string): boolean =>
    someOf(state.files.tables.source.keys(), (other) => other.length > stack.length && name.startsWith(`${other}_`));
  return [...state.images.last.values()].flatMap(({ service: name, image }) => {
    if (!name.startsWith(`${stack}_`) || state.services.get(name) || isOfOtherStack(name)) return [];
    return { name, image, had: dataHadBy(state, name, undefined, []).filter(({ pins }) => pins[0]?.isAnonymous) };
  });
}

/** A service that is renamed along with its volume, or that has an anonymous one, starts empty. */
function renamedAway(state: State, { service, after }: Change, formers: Former[]): string[] {
  if (service) return [];
  const keys = new Set(dataOf(state, after.spec, '1').map(dataKey));
  const inWordsOf = (data: Had[]): string => inWords(data.map(({ mounted, where }) => describe(mounted) + where));
  return formers.flatMap(({ name, image, had }) => {
    const written = had.filter(({ mounted }) => mounted.writes);
    const left = written.filter(({ mounted, pins }) => ![mounted, ...pins].some((each) => keys.has(dataKey(each))));
    if (imageName(image) !== imageName(after.spec.container.image) || left.length === 0) return [];
    for (const pin of left.flatMap(({ pins }) => pins)) state.pins.tables.pin.put({ ...pin, isLeft: true });
    const own = anonymousPinsOf(state, after.spec).map((pin) => `${describe(pin)} on ${pin.nodeName}`);
    const start = own.length > 0 ? `go back to its own data in ${inWords(own)},` : 'start';
    return `${after.name} takes the place of ${name}, and would ${start} without ${inWordsOf(left)}; that is kept, but not copied`;
  });
}

/** A variable such as PGDATA says where in its volume a program keeps its data. */
function movedDataFolder({ service, after, had }: Change): string[] {
  const [before = {}, now = {}] = [service?.spec.container.environment, after.spec.container.environment];
  const keys = service ? [...new Set([...Object.keys(before), ...Object.keys(now)])] : [];
  return keys
    .filter((key) => DATA_VARIABLE.test(key))
    .flatMap((key) => {
      const data = had.find(({ mounted: { target, writes } }) => {
        const folders = [before[key], now[key]].map((value) => `${value ?? target}/`.replace(/\/+$/, '/'));
        return (
          writes && folders[0] !== folders[1] && folders[0]?.startsWith(`${target}/`) && folders[1]?.startsWith('/')
        );
      });
      return data
        ? `${after.name} has its data in ${describe(data.mounted)}${data.where}, and with another ${key} would look for it in another folder; that is kept, but not moved`
        : [];
    });
}

/** Replicas often share a folder, but never one that a program has filled under /var/lib. */
function isDatabaseOnShare(state: State, { kind, name, target }: Mounted, nodes: Node[]): boolean {
  const isFilled = ({ id }: Node): boolean => !state.volumes.tables.stock.get(id)?.emptyPaths?.includes(name);
  return kind === 'path' && target.startsWith('/var/lib/') && nodes.some(isFilled);
}

/** Replicas that the file has asked for from the start are no risk. A database that gets them later is. */
function moreReplicas(state: State, { service, after, had }: Change): string[] {
  if (!(isPerNode(after) || after.replicas > 1) || (service && (isPerNode(service) || service.replicas > 1))) return [];
  const { placement } = after.spec;
  const now = dataOf(state, after.spec).filter(
    (each) => each.writes && !isPerSlot(after.spec, each) && !placement.multiWriter?.includes(each.target),
  );
  const own = had.filter(
    ({ mounted, pins }) => mounted.writes && pins.length < 2 && now.some((each) => dataKey(each) === dataKey(mounted)),
  );
  const hasHadSeveral = new Set(had.flatMap(({ pins }) => pins).map(({ slot }) => slot)).size > 1;
  const found = (had.length > 0 ? [] : now).flatMap((mounted): Had[] => {
    const nodes = nodesWith(state, mounted).filter((node) => holdsData(state, node, mounted));
    if (isSharedOn(state, undefined, mounted))
      return isDatabaseOnShare(state, mounted, nodes) ? [{ mounted, where: '', pins: [] }] : [];
    const isOneCopy = !mounted.isLifted && nodes.length === 1 && isLocalOn(state, nodes[0]?.id, mounted);
    const mayGoElsewhere = (): boolean =>
      [...state.nodes.values()].some((node) => node !== nodes[0] && isEligible(state, after.spec, node));
    const isUnclaimed = state.pins.byData.of(dataKey(mounted)).size === 0 && !composeHomeOf(state, mounted);
    return isOneCopy && isUnclaimed && (service || (!isPerNode(after) && mayGoElsewhere()))
      ? [{ mounted, where: ` on ${namesOf(nodes)}`, pins: [] }]
      : [];
  });
  const data = hasHadSeveral ? [] : [...own, ...found];
  if (data.length === 0) return [];
  const what = inWords(data.map(({ mounted, where }) => describe(mounted) + where));
  const others = isPerNode(after)
    ? 'as a global service, its other tasks'
    : `with ${after.replicas} replicas, the others`;
  return [
    `${after.name} has its data in ${what}; ${others} would answer under its name with empty data, or write to the same files`,
  ];
}

/** A volume or folder that no node is known to have is made anew, which is wrong if a node that did not answer has it. */
function unseenData(state: State, { service, after }: Change, unheard: Node[]): string[] {
  const nodes = unheard.filter((node) => node.availability !== 'drain' && isEligible(state, after.spec, node));
  if (nodes.length === 0 || isPerNode(after)) return [];
  const known = new Set((service ? mountsOf(service.spec) : []).map(dataKey));
  const unseen = dataOf(state, after.spec).filter((mounted) => {
    const isMadeAnew =
      mounted.kind !== 'host-volume' && !mounted.isExternal && !mounted.isNetworked && !mounted.name.includes('{{');
    const isFound =
      known.has(dataKey(mounted)) ||
      state.pins.byData.of(dataKey(mounted)).size > 0 ||
      hasFilesAnywhere(state, mounted);
    return isMadeAnew && !isFound && !(mounted.kind === 'volume' && mounted.isLifted);
  });
  if (unseen.length === 0) return [];
  return [
    `${after.name} would start with ${inWords(unseen.map(describe))} empty, and ${namesOf(nodes)} could not be asked whether the data is there`,
  ];
}

/** No agent sees a twin on another host, so a share is first written to only when every node has said what runs there. */
function unseenWriters(state: State, { service, after }: Change, unheard: Node[]): string[] {
  const nodes = unheard.filter((node) => node.availability !== 'drain');
  const known = new Set((service ? mountsOf(service.spec) : []).map(dataKey));
  const shares = nodes.length > 0 ? solelyWritten(state, after, undefined) : [];
  const fresh = shares.filter((mounted) => !known.has(dataKey(mounted)));
  if (fresh.length === 0) return [];
  return [
    `${after.name} would write to ${inWords(fresh.map(describe))}, which other hosts reach too, and ${namesOf(nodes)} could not be asked whether the same program runs on it there`,
  ];
}

/** Whether two services that mount the same name get the same files. */
function mayMeet(state: State, own: Service, other: Service, mounted: Mounted): boolean {
  if (isSharedOn(state, undefined, mounted)) return true;
  const nodesOf = ({ name, spec }: Service): Node[] => {
    const pins = [...state.pins.byService.of(name).values()].filter((pin) => dataKey(pin) === dataKey(mounted));
    const eligible = (): Node[] => [...state.nodes.values()].filter((node) => isEligible(state, spec, node));
    return pins.length > 0 ? pins.flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []) : eligible();
  };
  const theirs = new Set(nodesOf(other));
  return nodesOf(own).some((node) => theirs.has(node));
}

/** One file often runs an image in several roles, told apart by a command or a variable. A database's folder takes one. */
function areRoles(a: Service, b: Service, { program }: Writer, { target }: Mounted): boolean {
  if (program !== IMAGE_PROGRAM) return true;
  return !target.startsWith('/var/lib/') && !sameContent(a.spec.container.environment, b.spec.container.environment);
}

/** Finds twins among the cluster's services, and among foreign containers on shares, which no one agent can see. */
class TwinFinder {
  private readonly state: State;
  private readonly earlier: ReadonlyMap<string, Before>;
  /** The services that have been named as a second writer. Their twins need no line of their own. */
  private readonly told = new Set<string>();
  /** By image name and program. */
  private readonly alike = new Map<string, [Service, Writer][]>();

  constructor(state: State, earlier: ReadonlyMap<string, Before>) {
    this.state = state;
    this.earlier = earlier;
    for (const service of state.services.values()) {
      if (!isActive(service) || !mountsOf(service.spec).some(({ writes }) => writes)) continue;
      const writer = writerOfService(service);
      const key = `${writer.images} ${writer.program}`;
      if (!this.alike.get(key)?.push([service, writer])) this.alike.set(key, [[service, writer]]);
    }
  }

  risksOf({ after }: Change, foreign: NonNullable<Consent['foreign']>): string[] {
    const { state } = this;
    const own = writerOfService(after);
    const sharedWith = (other: Writer): Mounted | undefined => {
      const target = sharedDataMount(own, other)?.target;
      return dataOf(state, after.spec).find((each) => each.target === target && !each.name.includes('{{'));
    };
    const risk = (mounted: Mounted, who: string): string[] => [
      `${after.name} would be a second writer of ${describe(mounted)}: ${who} runs the same program on it`,
    ];
    for (const other of foreign) {
      const mounted = sharedWith(other);
      if (mounted && isSharedOn(state, undefined, mounted))
        return risk(mounted, `the container ${other.container} on ${other.node}`);
    }
    for (const [other, writer] of this.alike.get(`${own.images} ${own.program}`) ?? []) {
      const mounted = other.name === after.name ? undefined : sharedWith(writer);
      if (mounted && other.stack === after.stack && areRoles(after, other, own, mounted)) continue;
      if (
        !mounted ||
        this.told.has(other.name) ||
        this.wereTwins(after, other) ||
        !mayMeet(state, after, other, mounted)
      )
        continue;
      this.told.add(after.name);
      return risk(mounted, other.name);
    }
    return [];
  }

  private wereTwins(...pair: Service[]): boolean {
    const [a, b] = pair.map((now) => (this.earlier.has(now.name) ? this.earlier.get(now.name)?.service : now));
    return isActive(a) && isActive(b) && sharedDataMount(writerOfService(a), writerOfService(b)) !== undefined;
  }
}

/**
 * Makes a change to these services. Unless it is forced, it throws `Unconfirmed` if that puts data at risk, and the loop
 * then undoes it. Gives the risks as warnings.
 */
export function withRisksConfirmed(tx: Transaction, names: string[], consent: Consent, change: () => void): string[] {
  const { state } = tx;
  const earlier = new Map(
    names.map((name): [string, Before] => {
      const service = state.services.get(name);
      return [name, { service, had: dataHadBy(state, name, service, consent.unheard ?? []) }];
    }),
  );
  try {
    change();
  } catch (error) {
    // A stack that is deployed twice by mistake wants its own ports, and advice on those would hide the mistake.
    const isHidden = error instanceof Refusal && consent.risks?.length && !consent.isForced;
    throw isHidden ? new Unconfirmed(consent.risks ?? []) : error;
  }
  const removed = [...earlier].flatMap(([name, { service, had }]) =>
    service && !state.services.get(name) ? { name, image: service.spec.container.image, had } : [],
  );
  const changes = [...earlier].flatMap(([name, before]): Change[] => {
    const [after, was] = [state.services.get(name), before.service];
    const isSame = after?.spec === was?.spec && after?.mode === was?.mode && after?.replicas === was?.replicas;
    return after && !isSame ? [{ ...before, after }] : [];
  });
  const stack = changes.find(({ service }) => !service)?.after.stack;
  const formers = stack === undefined ? [] : [...removed, ...removedEarlier(state, stack)];
  const writing = changes.filter(({ after }) => isActive(after) && mountsOf(after.spec).some(({ writes }) => writes));
  const twins = writing.length > 0 ? new TwinFinder(state, earlier) : undefined;
  const risks = [
    ...(consent.risks ?? []),
    ...changes.flatMap((each) => [
      ...leftData(state, each),
      ...renamedAway(state, each, each.had.length > 0 ? removed : formers),
      ...movedDataFolder(each),
      ...moreReplicas(state, each),
      ...unseenData(state, each, consent.unheard ?? []),
      ...unseenWriters(state, each, consent.unheard ?? []),
    ]),
    ...writing.flatMap((each) => twins?.risksOf(each, consent.foreign ?? []) ?? []),
  ];
  if (tx.isRehearsal) return risks.map((risk) => `${risk}; the deploy needs --force`);
  if (risks.length > 0 && !consent.isForced) throw new Unconfirmed(risks);
  return risks;
}

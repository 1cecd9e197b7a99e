// The run of `--copies`, which ../main.ts starts on the lab's network with the lab's name and the settings.
import { randomUUID } from 'node:crypto';
import { copyFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { SnapshotView } from '../../../shared/api/snapshots.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { HUB, Lab } from '../../lab/lab.ts';
import { STOP_SIGNALS } from '../../process.ts';
import { Dice } from '../../sim/dice.ts';
import { insist, Report } from '../report.ts';
import type { RoundKind, Settings } from '../settings.ts';
import { Cluster } from './cluster.ts';
import { FAULTS, type FaultName } from './faults.ts';
import { Figures } from './figures.ts';
import { removeLeftovers } from './leftovers.ts';
import { plantFaults } from './plants.ts';
import { ROUNDS, type Round } from './rounds.ts';
import { prepareServices } from './services.ts';

/** Deals the cards in a random order again and again, so that a run has each about as often. */
function dealer<Card>(cards: readonly Card[], dice: Dice): () => Card {
  let deck: Card[] = [];
  return () => {
    if (deck.length === 0) deck = [...cards];
    return deck.splice(dice.between(0, deck.length - 1), 1)[0] as Card;
  };
}

/** Only a restore and a failover that the manager has announced may cost transactions, and only those after their copy. */
async function judge(cluster: Cluster, kind: RoundKind, restored: SnapshotView[]): Promise<void> {
  const { report } = cluster;
  const events = await insist(() => cluster.newEvents());
  for (const { time, type, message } of events) report.note(`EVENT ${time} ${type}: ${message}`);
  report.fail(...events.filter(({ type }) => type === 'decision.stuck').map(({ message }) => message));
  for (const { name, history, program } of cluster.services) {
    const failovers = events.filter(({ type, service }) => type === 'standby.failover' && service === name);
    if (failovers.length > 0 && kind !== 'cut' && kind !== 'kill')
      report.fail(`${name} failed over, though no node was lost`);
    const failoversMs = failovers.map(({ message }) => Date.parse(/as of (\S+Z)/.exec(message)?.[1] ?? ''));
    const restoresMs = restored.filter(({ services }) => services.includes(name)).map(({ time }) => Date.parse(time));
    report.fail(...history.judge([...restoresMs, ...failoversMs]).map((finding) => `${name}: ${finding}`));
    report.count(`rounds of ${program.name}: ${kind}`);
  }
}

async function setUp(cluster: Cluster, file: string): Promise<void> {
  await cluster.start();
  await cluster.berth('deploy', '--file', file);
  await cluster.untilWriting();
  if (settings.rounds.includes('restore')) {
    await writeFile(cluster.lab.path(HUB, 'srv/password'), randomUUID(), { mode: 0o600 });
    await cluster.berth('snapshot', 'setup', '/srv/snapshots', '--password-file', '/srv/password');
  }
  await cluster.untilCopied();
}

async function playRounds(cluster: Cluster, figures: Figures): Promise<void> {
  const { seed, copies, rounds } = settings;
  const dealing = new Dice(`${seed} rounds`);
  const [nextKind, nextFault] = [dealer(rounds, dealing), dealer(Object.keys(FAULTS) as FaultName[], dealing)];
  let isInterrupted = false;
  for (const signal of STOP_SIGNALS)
    process.on(signal, () => {
      if (!isInterrupted) cluster.report.say('Stopping after this round.');
      isInterrupted = true;
    });
  for (let number = 1; number <= copies && !isInterrupted; number++) {
    const [kind, dice] = [nextKind(), new Dice(`${seed} round ${number}`)];
    const faults = Array.from({ length: dealing.pick([0, 1, 2, 2]) }, nextFault);
    cluster.report.say(`${new Date().toISOString().slice(11, 19)} round ${number}: ${[kind, ...faults].join(', ')}`);
    const round: Round = { cluster, dice, figures, faults, hasFaults: faults.length > 0, restored: [] };
    await ROUNDS[kind](round);
    await cluster.untilWriting();
    await cluster.untilCopied();
    await judge(cluster, kind, round.restored);
    // Otherwise the next round meets the old copies.
    if (dice.chance(0.3)) await removeLeftovers(cluster);
  }
  for (const { name, history } of cluster.services)
    cluster.report.say(
      `${name} checked its data at ${history.startCount} starts, and acknowledged ${history.acks.length} transactions.`,
    );
}

async function keepEvidence(cluster: Cluster): Promise<void> {
  const keep = async (name: string, value: Promise<unknown>): Promise<void> =>
    writeFile(join(settings.folder, `${name}.json`), JSON.stringify(await value.catch(messageOf), null, 1));
  for (const route of ['services', 'tasks', 'nodes', 'volumes', 'volume-moves'])
    await keep(route, cluster.get(`/v1/${route}`));
  await keep('events', cluster.newEvents());
  for (const { name, folder, history } of cluster.services) {
    cluster.report.fail(...history.judge([]).filter((finding) => finding.includes('damaged')));
    await copyFile(join(folder, 'history'), join(settings.folder, `${name}.history`));
  }
}

const [labName = '', settingsText = ''] = process.argv.slice(2);
const settings = JSON.parse(settingsText) as Settings;
const [lab, report, figures] = [new Lab(labName), new Report(settings.folder), new Figures()];
const { services, file } = await prepareServices(lab);
const cluster = new Cluster(lab, services, settings.folder, report);
try {
  await setUp(cluster, file);
  figures.watch(cluster);
  await playRounds(cluster, figures);
  const missed = await plantFaults(cluster);
  report.fail(...missed);
  if (missed.length === 0) report.say('ok: the checks find a second writer, an empty start and damaged pages');
} catch (error) {
  report.fail(messageOf(error));
}
if (!report.isClean) await keepEvidence(cluster);
await cluster.stop();
report.sayCounts();
for (const line of figures.lines()) report.say(line);
process.exit(report.isClean ? 0 : 1);

import { setTimeout as sleep } from 'node:timers/promises';
import type { ServiceView } from '../../shared/api/schemas.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { BOX_1, BOX_2 } from '../lab/lab.ts';
import { Dice } from '../sim/dice.ts';
import { compile, deploy, remove, scale } from './changes.ts';
import { type Change, Ledger, type Outcome, VERSION_LABEL } from './ledger.ts';
import type { Site } from './site.ts';

const FIRST_PORT = 8000;
/** Large enough that a store has to grow for it, which a full disk then refuses. */
const MAX_SECRET_BYTES = 400_000;

export async function page(address: string, port: number, path: string): Promise<string> {
  const response = await fetch(`http://${address}:${port}/${path}`, { signal: AbortSignal.timeout(2000) }).catch(() => {
    throw new Error(`nothing answers at ${address}:${port}`);
  });
  return response.text();
}

/** A client that keeps changing one stack: `web` serves a secret, and `db` a diary of its starts, from a volume. */
export class Tenant {
  readonly stack: string;
  readonly ledger: Ledger;
  readonly ports: { web: number; db: number };
  readonly client: ManagerClient;
  private readonly site: Site;
  private readonly dice: Dice;
  private versions = 0;
  private diary = '';
  private isStale = false;

  constructor(site: Site, index: number) {
    this.site = site;
    this.stack = `stack${index}`;
    this.ledger = new Ledger(this.stack, site.report);
    this.ports = { web: FIRST_PORT + 2 * index, db: FIRST_PORT + 2 * index + 1 };
    this.dice = new Dice(`${site.settings.seed} ${this.stack}`);
    const notice = (): void => {
      this.isStale = true;
    };
    this.client = new ManagerClient(site.credential, { notice });
  }

  async work(until: AbortSignal): Promise<void> {
    const { dice, site } = this;
    while (await sleep(dice.between(500, 6000), true, { signal: until }).catch(() => false)) {
      const address = site.lab.address(dice.pick(site.hosts));
      site.report.fail(...(await this.readDiary(address).catch(() => [])));
      await this.audit();
      await this.ledger.make(await this.nextChange());
    }
  }

  async deploy(): Promise<Outcome> {
    return this.ledger.make(await this.nextRelease());
  }

  /** What is wrong with the diary, which only ever grows. */
  async readDiary(address: string): Promise<string[]> {
    const [known, found] = [this.diary, await page(address, this.ports.db, 'diary')];
    if (!found.startsWith(known))
      return [`${this.stack}_db had written ${JSON.stringify(known)}, and has ${JSON.stringify(found)}`];
    this.diary = found;
    this.site.report.count('reads of a volume that had all its earlier lines');
    return [];
  }

  /** Before each change, or the next deploy would hide the loss of the last. */
  private async audit(): Promise<void> {
    this.isStale = false;
    const services = await this.client.call<ServiceView[]>('GET', '/v1/services').catch(() => undefined);
    if (!services || this.isStale) return;
    this.site.report.fail(...this.ledger.compare(services));
    this.site.report.count('reads that had every acknowledged change');
  }

  private async nextChange(): Promise<Change> {
    const { client, stack, dice } = this;
    const roll = dice.next();
    if (roll < 0.1) return remove(client, stack);
    return roll < 0.55 ? scale(client, `${stack}_web`, dice.between(0, 4)) : this.nextRelease();
  }

  private async nextRelease(): Promise<Change> {
    const { dice, ports } = this;
    const version = `v${++this.versions}`;
    const labels = { [VERSION_LABEL]: version };
    const service = (script: string, replicas: number, order: string, more: object): object => ({
      image: dice.pick([BOX_1, BOX_2]),
      command: ['sh', '-c', `trap "exit 0" TERM; ${script}; sleep 864000 & wait`],
      labels,
      // A pause or a rollback would be right, and would leave nothing definite to check.
      deploy: { replicas, labels, update_config: { order, parallelism: 2, monitor: '1s', failure_action: 'continue' } },
      ...more,
    });
    const order = dice.pick(['start-first', 'stop-first']);
    const services = {
      web: service('httpd -h /run/secrets', dice.between(1, 3), order, {
        ports: [`${ports.web}:80`],
        secrets: ['word'],
        networks: ['front', 'back'],
      }),
      db: service('cat /proc/sys/kernel/random/uuid >>/data/diary; httpd -h /data', 1, 'stop-first', {
        ports: [`${ports.db}:80`],
        volumes: ['data:/data'],
        networks: ['front', 'back'],
      }),
      ...(dice.chance(0.4) && { worker: service('true', 1, order, { configs: ['note'], networks: ['back'] }) }),
    };
    const compose = {
      services,
      networks: { front: {}, back: { internal: true } },
      volumes: { data: {} },
      secrets: { word: { environment: 'WORD' } },
      configs: { note: { content: version } },
    };
    const env = { WORD: `${version}\n`.padEnd(dice.chance(0.3) ? dice.between(0, MAX_SECRET_BYTES) : 0) };
    return deploy(this.client, await compile(this.site.settings.folder, this.stack, compose, env));
  }
}

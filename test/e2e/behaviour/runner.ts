import { BUSYBOX } from '../../../scripts/busybox.ts';
import { HUB, lab } from '../../support/lab.ts';
import type { Habit } from './habits.ts';

/** What questions can call. One that finds nothing prints `none`. */
const FUNCTIONS = String.raw`
or_none() { grep . || echo none; }
get() { timeout 5 wget -qO- "http://$1" | or_none; }
resolve() { timeout 5 ping -c1 -W1 "$1" | sed -n '1s/.*(\(.*\)).*/\1/p' | or_none; }
lookup() { timeout 5 nslookup -type=A "$@" | sed -n '/^Name/,$s/^Address: //p' | or_none; }
reverse() { timeout 5 nslookup "$1" | sed -n 's/.*name = //p' | or_none; }
answering() { ping -c1 -W2 "$1" | sed -n 's/.* from \([0-9.]*\):.*/\1/p' | or_none; }
is_own() { ip -o -4 address | grep -q " $1/" && echo yes || echo "no: $1"; }
same() { [ "$1" = "$2" ] && echo yes || echo no; }
container() { docker ps -qf label=com.docker.compose.project=$1 -f label=com.docker.compose.service=$2; }
health() { docker inspect -f '{{.State.Health.Status}}' $(container $1 $2); }
`;

const NOT_RUNNING = 'not running';

/** The projects as one orchestrator runs them, on its own hosts. */
export class Runner {
  readonly hosts: string[];

  constructor(hosts: string[]) {
    this.hosts = hosts;
  }

  /** Asks all at once, with one shell for each container or host. Gives the answers in the same order. */
  async ask(questions: Pick<Habit, 'where' | 'question'>[]): Promise<string[]> {
    const containers = await this.containers();
    const answers = questions.map(() => NOT_RUNNING);
    const askIn = async (where: string) => {
      const [, place, service] = /^(?:(host of|outside) )?(.+)$/.exec(where);
      const container = containers.get(service);
      if (!container) return;
      const { host, id } = container;
      const jobs = questions.flatMap((each, index) =>
        each.where === where ? `(set -f; echo ${index} $(${each.question})) &` : [],
      );
      const script = [FUNCTIONS, `HOST=${lab.address(host)}`, ...jobs, 'wait'].join('\n');
      const shell = place ? [BUSYBOX, 'sh'] : ['docker', 'exec', id, 'sh'];
      const { stdout } = await lab.run(place === 'outside' ? HUB : host, [...shell, '-c', script]);
      for (const [, index, answer] of stdout.matchAll(/^(\d+) ?(.*)$/gm)) answers[Number(index)] = answer;
    };
    await Promise.all([...new Set(questions.map(({ where }) => where))].map(askIn));
    return answers;
  }

  /** Those that run, by `PROJECT/SERVICE`. */
  async containers(): Promise<Map<string, { host: string; id: string }>> {
    const found = new Map();
    for (const host of this.hosts)
      for (const { Id: id, Labels } of await lab.engine(host).listContainers())
        found.set(`${Labels['com.docker.compose.project']}/${Labels['com.docker.compose.service']}`, { host, id });
    return found;
  }
}

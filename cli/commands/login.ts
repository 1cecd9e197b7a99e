// The commands that manage saved logins: `login`, `logout` and `cluster`.
import { existsSync } from 'node:fs';
import { type Command, InvalidArgumentError } from 'commander';
import { type Credential, decodeToken, encodeToken, tokenId } from '../../shared/api/token.ts';
import { ManagerApi } from '../../shared/client/api.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { parseAddress } from '../../shared/util/address.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { InputError, messageOf, Refusal } from '../../shared/util/errors.ts';
import { credentialOf } from '../client/credential.ts';
import { CLUSTER_NAME, changeLogins, findLogin, LOCAL, type Login, type Logins, readLogins } from '../client/logins.ts';
import type { Context, GlobalFlags } from '../context.ts';
import { examples } from '../flags.ts';
import { askHidden } from '../output/prompt.ts';
import { table } from '../output/table.ts';

const MAX_TOKEN_BYTES = 64 * 1024;

/** A saved login as the commands print it. The token itself is left out. */
interface LoginView {
  name: string;
  current: boolean;
  managers: string[];
  /** The token's id, as `token ls` shows it. Null for this machine's manager. */
  tokenId: string | null;
  kind: Login['kind'] | null;
}

function viewOf(login: Login, { current }: Logins): LoginView {
  const { managers, secret } = credentialOf(login);
  return {
    name: login.name,
    current: login.name === current,
    managers,
    tokenId: tokenId(secret),
    kind: login.kind ?? null,
  };
}

function localView({ current }: Logins): LoginView {
  return { name: LOCAL, current: current === null, managers: [], tokenId: null, kind: 'admin' };
}

function nameFault(name: string): string | undefined {
  if (name === LOCAL) return `"${LOCAL}" stands for this machine's manager; choose another name`;
  return CLUSTER_NAME.test(name) ? undefined : 'a name is up to 63 letters, digits, ".", "-" and "_"';
}

function clusterName(text: string): string {
  const fault = nameFault(text);
  if (fault) throw new InvalidArgumentError(fault);
  return text;
}

async function tokenFrom(argument: string | undefined): Promise<string> {
  if (argument !== undefined && argument !== '-') return argument;
  if (process.stdin.isTTY) return (await askHidden(['Token: '])).join('');
  const { readText } = await import('../compose/read/text.ts');
  const text = await readText('-', MAX_TOKEN_BYTES, (reason) => {
    throw new InputError(`can't read the token from standard input: ${reason}`);
  });
  if (text.trim() === '')
    throw new InputError('no token came on standard input; run `berth token admin` on a manager to make one');
  return text;
}

/** Finds a token's kind, which the token doesn't state, by trying something that only an admin may do. */
async function kindOf(api: ManagerApi): Promise<'admin' | 'read'> {
  try {
    await api.call('GET /v1/tokens');
    return 'admin';
  } catch (error) {
    if (error instanceof Refusal && error.code === 'forbidden') return 'read';
    throw error;
  }
}

/** Tries the token on its cluster. Returns the address that answered, and all managers if the token lacks some. */
async function checkToken(
  credential: Credential,
): Promise<{ address: string; managers: string[]; kind: 'admin' | 'read' }> {
  let managers: string[] = [];
  const client = new ManagerClient(credential, {
    learnt: (learnt) => {
      managers = learnt;
    },
  });
  const api = new ManagerApi(client);
  try {
    await api.call('GET /v1/cluster');
    return { address: client.address ?? '', managers, kind: await kindOf(api) };
  } catch (error) {
    const joins = error instanceof Refusal && error.code === 'forbidden';
    const cause = joins ? 'that token only joins machines; make one with `berth token admin`' : messageOf(error);
    throw new Error(`nothing was saved: ${cause}`);
  } finally {
    client.close();
  }
}

/** The name that this cluster is already saved under, or else its manager's host name. */
function defaultName({ clusters }: Logins, { caHash }: Credential, address: string): string {
  const earlier = clusters.find((login) => credentialOf(login).caHash === caHash);
  if (earlier) return earlier.name;
  const host = parseAddress(address).host.slice(0, 50);
  const base = nameFault(host) ? 'cluster' : host;
  const taken = new Set(clusters.map(({ name }) => name));
  let name = base;
  for (let number = 2; taken.has(name); number++) name = `${base}-${number}`;
  return name;
}

function save(logins: Logins, login: Login): void {
  const earlier = logins.clusters.find(({ name }) => name === login.name);
  // Reusing a name for another cluster would silently send scripts that use the name to the wrong cluster.
  if (earlier && credentialOf(earlier).caHash !== credentialOf(login).caHash) {
    throw new InputError(
      `${login.name} is another cluster; give another --name, or run \`berth logout ${login.name}\``,
    );
  }
  if (earlier) Object.assign(earlier, login);
  else logins.clusters.push(login);
  logins.current = login.name;
}

/** Warns of environment variables that override the current cluster, or switching would only seem to have worked. */
function overridesOf(name: string): string[] {
  const variables =
    name === LOCAL ? ['BERTH_TOKEN', 'BERTH_CLUSTER'] : ['BERTH_TOKEN', 'BERTH_DATA_DIR', 'BERTH_CLUSTER'];
  return variables
    .filter((variable) => process.env[variable] && process.env[variable] !== name)
    .map((variable) => `${variable} is set, and overrides the current cluster: unset it, or give --cluster ${name}`);
}

export function addLogin(program: Command, context: Context): void {
  const { output } = context;
  program
    .command('login')
    .description(
      'Save a token, to manage a cluster from this machine\n\nThe token is checked first, and its cluster becomes the current one.',
    )
    .argument('[token]', 'a token from `berth token admin` or `berth token read` (default: stdin, or a prompt)')
    .option('--name <name>', "what to call the cluster (default: its manager's host)", clusterName)
    .addHelpText(
      'after',
      examples(
        'berth login',
        'berth login TOKEN --name home',
        'ssh nas sudo berth token admin | berth login --name nas',
      ),
    )
    .action(async (argument: string | undefined, flags: { name?: string }) => {
      const wanted = flags.name ?? program.opts<GlobalFlags>().cluster;
      const fault = wanted === undefined ? undefined : nameFault(wanted);
      if (fault) throw new InputError(`--cluster: ${fault}`);
      const credential = decodeToken(await tokenFrom(argument));
      const { address, managers, kind } = await checkToken(credential);
      const view = await changeLogins((logins) => {
        const name = wanted ?? defaultName(logins, credential, address);
        const login = { name, token: encodeToken(credential), kind, managers };
        save(logins, login);
        return viewOf(login, logins);
      });
      output.warn(overridesOf(view.name));
      const hasLocal = existsSync(localTokenFile(context.dataDir));
      output.result(view, () => [
        `Logged in to ${view.name} (${address}). It is the current cluster.`,
        ...(hasLocal ? [`For this machine's manager, give --cluster ${LOCAL}.`] : []),
      ]);
    });
}

export function addLogout(program: Command, { output }: Context): void {
  program
    .command('logout')
    .description('Forget a saved login\n\nIts token stays valid until you revoke it with `berth token revoke`.')
    .argument('[login]', "the cluster's name (default: the current one)")
    .addHelpText('after', examples('berth logout', 'berth logout home'))
    .action(async (argument: string | undefined) => {
      const named = argument ?? program.opts<GlobalFlags>().cluster ?? process.env.BERTH_CLUSTER;
      const before = await readLogins();
      const name = named || before.current;
      if (name === null) throw new InputError('no login is current; `berth cluster ls` lists those that are saved');
      const view = { ...viewOf(findLogin(before, name), before), current: false };
      await changeLogins((logins) => {
        logins.clusters = logins.clusters.filter((login) => login.name !== name);
        // No other login becomes current, or the next command would go to a cluster that nobody chose.
        if (logins.current === name) logins.current = null;
      });
      output.result(view, () => [
        `Logged out of ${name}. Its token is valid until \`berth token revoke ${view.tokenId}\`.`,
      ]);
    });
}

export function addCluster(program: Command, context: Context): void {
  const { output } = context;
  const group = program
    .command('cluster')
    .description('List your saved logins, and switch between them')
    .addHelpText('after', examples('berth cluster ls', 'berth cluster use home'));

  group
    .command('ls')
    .description('List your saved logins; * marks the current one')
    .addHelpText('after', examples('berth cluster ls', 'berth cluster ls --json'))
    .action(async () => {
      const logins = await readLogins();
      const hasLocal = existsSync(localTokenFile(context.dataDir));
      const views = [
        ...logins.clusters.map((login) => viewOf(login, logins)),
        ...(hasLocal ? [localView(logins)] : []),
      ];
      if (logins.current !== null) output.warn(overridesOf(logins.current));
      output.result(views, () =>
        table(views, {
          CLUSTER: ({ name, current }) => `${name}${current ? '*' : ''}`,
          MANAGERS: ({ managers }) => managers.join() || context.dataDir,
          TOKEN: (view) => view.tokenId,
          KIND: (view) => view.kind,
        }),
      );
    });

  group
    .command('use')
    .description('Choose the cluster that commands go to')
    .argument('<cluster>', `a saved login, or ${LOCAL} for this machine's manager`)
    .addHelpText('after', examples('berth cluster use home', `berth cluster use ${LOCAL}`))
    .action(async (name: string) => {
      const view = await changeLogins((logins) => {
        const login = name === LOCAL ? undefined : findLogin(logins, name);
        logins.current = login?.name ?? null;
        return login ? viewOf(login, logins) : localView(logins);
      });
      output.warn(overridesOf(name));
      output.result(view, () => [`${name} is the current cluster.`]);
    });
}

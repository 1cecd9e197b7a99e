import { createReadStream } from 'node:fs';
import type { Command } from 'commander';
import type { ObjectChange, ObjectView } from '../../shared/api/secrets.ts';
import { InputError } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';
import { table } from '../output/table.ts';
import { shortList } from '../output/text.ts';
import { formatSpan } from '../output/views.ts';

interface KindFlags {
  config?: boolean;
}

const collectionOf = ({ config }: KindFlags): 'configs' | 'secrets' => (config ? 'configs' : 'secrets');

async function checkName(name: string): Promise<void> {
  const { ObjectName } = await import('../../shared/model/secrets.ts');
  const [issue] = ObjectName.safeParse(name).error?.issues ?? [];
  if (issue) throw new InputError(issue.message);
}

/** Reads the content from a file or stdin. No error quotes `file`, because people type the secret itself there. */
async function readContent(file: string | undefined): Promise<Buffer> {
  const { readBytes, unsendable } = await import('../deploy/binds/read-tree.ts');
  if (file === undefined && process.stdin.isTTY) throw new InputError('give a file, or pipe the content in');
  const isPiped = file === undefined || file === '-';
  const what = isPiped ? 'standard input' : 'the file';
  const bytes = await readBytes(isPiped ? process.stdin : createReadStream(file)).catch((error: unknown) => {
    // The argument is not shown, since it may be the secret itself.
    const hint = isPiped ? '' : '; the second argument names a file, and a value goes on standard input';
    throw new InputError(`can't send ${what}: ${unsendable(error).message}${hasCode(error, 'ENOENT') ? hint : ''}`);
  });
  if (bytes.length === 0) throw new InputError(`${what} is empty`);
  return bytes;
}

function changeLines({ kind, name, action, outdated }: ObjectChange): string[] {
  const done = {
    create: `Created the ${kind} ${name}.`,
    update: `The ${kind} ${name} has a new version.`,
    unchanged: `The ${kind} ${name} has that content already.`,
  }[action];
  return outdated.length === 0 ? [done] : [done, `The next deploy rolls it out to ${shortList(outdated)}.`];
}

function objectTable(objects: ObjectView[], nowMs: number): string[] {
  return table(objects, {
    NAME: ({ name }) => name,
    KIND: ({ kind }) => kind,
    VERSION: ({ version }) => version.slice(0, 8),
    AGE: ({ updatedAt }) => formatSpan(nowMs - Date.parse(updatedAt)),
    'USED BY': ({ usedBy, outdated }) =>
      shortList(usedBy.map((service) => (outdated.includes(service) ? `${service} (outdated)` : service))),
  });
}

export function addSecret(program: Command, { api, output }: Context): void {
  const group = program
    .command('secret')
    .description('Create, list and remove secrets and configs')
    .addHelpText('after', examples('berth secret create db_password password.txt', 'berth secret ls'));

  group
    .command('create')
    .description(
      'Store a secret, or a new version of one\n\nStacks use it by declaring it `external`. Services get a new version at their next deploy.',
    )
    .argument('<name>', 'the name that Compose files use for the secret')
    .argument('[file]', 'a file with the content, which is stored byte for byte (default: stdin)')
    .option('--config', 'create a config instead of a secret')
    .addHelpText(
      'after',
      examples(
        'berth secret create db_password password.txt',
        'printf %s "$PASSWORD" | berth secret create db_password',
        'berth secret create --config site nginx.conf',
      ),
    )
    .action(async (name: string, file: string | undefined, flags: KindFlags) => {
      await checkName(name);
      const base64 = (await readContent(file)).toString('base64');
      const change = await api.call(`PUT /v1/${collectionOf(flags)}/:name`, { params: { name }, body: { base64 } });
      output.result(change, () => changeLines(change));
    });

  group
    .command('ls')
    .description('List secrets and configs, without their contents')
    .addHelpText('after', examples('berth secret ls'))
    .action(async () => {
      const objects = [...(await api.call('GET /v1/secrets')), ...(await api.call('GET /v1/configs'))];
      output.result(objects, () => objectTable(objects, Date.now()));
    });

  group
    .command('rm')
    .description('Remove a secret that no service uses')
    .argument('<secret>', "the secret's name")
    .option('--config', 'remove a config instead of a secret')
    .addHelpText('after', examples('berth secret rm db_password', 'berth secret rm --config site'))
    .action(async (name: string, flags: KindFlags) => {
      await checkName(name);
      const removed = await api.call(`DELETE /v1/${collectionOf(flags)}/:name`, { params: { name } });
      output.result(removed, () => [`Removed the ${removed.kind} ${removed.name}.`]);
    });
}

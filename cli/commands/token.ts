import { type Command, Option } from 'commander';
import type { TokenKind, TokenRequest } from '../../shared/api/schemas.ts';
import { decodeToken, tokenId } from '../../shared/api/token.ts';
import type { Context } from '../context.ts';
import { durationOfAtLeast, examples } from '../flags.ts';
import { tokenTable } from '../output/views.ts';

interface TokenFlags extends Pick<TokenRequest, 'name' | 'role'> {
  ttl?: number;
  command?: boolean;
}

const KINDS: { kind: TokenKind; purpose: string; life: string; example: string }[] = [
  {
    kind: 'agent',
    purpose: 'joins machines to the cluster as nodes',
    life: '1d',
    example: 'berth token agent --command --ttl 1h',
  },
  { kind: 'manager', purpose: 'joins a standby manager', life: '1d', example: 'berth token manager' },
  { kind: 'admin', purpose: 'can do everything', life: 'no expiry', example: 'berth token admin --name laptop' },
  {
    kind: 'read',
    purpose: 'can view the cluster but not change it',
    life: 'no expiry',
    example: 'berth token read --name status --ttl 30d',
  },
];

/** Turns a whole token into its id, so that its secret never appears in a URL. A name has at most 63 characters. */
function idOrName(text: string): string {
  return text.length > 63 ? tokenId(decodeToken(text).secret) : text;
}

export function addToken(program: Command, { api, output }: Context): void {
  const group = program
    .command('token')
    .description('Create, list and revoke tokens for machines and users')
    .addHelpText(
      'after',
      examples('berth token agent', 'berth token admin --name laptop', 'berth token revoke laptop'),
    );

  for (const { kind, purpose, life, example } of KINDS) {
    const command = group
      .command(kind)
      .description(`Create a token that ${purpose}`)
      .option('--name <name>', 'a name for the token, shown in `berth token ls` and in events')
      .option('--ttl <duration>', `how long the token is valid (default: ${life})`, durationOfAtLeast('1ms'))
      .addHelpText('after', examples(example))
      .action(async ({ name, role, ttl: ttlMs, command: wantsCommand }: TokenFlags) => {
        const request: TokenRequest = { kind, name, role, ttlMs };
        const made = await api.call('POST /v1/tokens', { body: request });
        if (wantsCommand && !made.command) throw new Error('this manager does not serve its program; upgrade it');
        output.result(made, () => [wantsCommand && made.command ? made.command : made.token]);
        if (made.command && !wantsCommand && !output.json && output.stdout.isTTY)
          output.printStderr('For a line that installs Berth on a machine and joins it, add --command.');
      });
    if (kind === 'agent') {
      const role = new Option('--role <role>', 'the `node.role` of the nodes that join with it (default: worker)');
      command.addOption(role.choices(['worker', 'manager']));
      command.option(
        '--command',
        'print a shell line that makes a bare Debian or Ubuntu machine a node, with the token in it',
      );
    }
  }

  group
    .command('ls')
    .description('List tokens, without their secrets')
    .addHelpText('after', examples('berth token ls'))
    .action(async () => {
      const tokens = await api.call('GET /v1/tokens');
      output.result(tokens, () => tokenTable(tokens, Date.now()));
    });

  group
    .command('revoke')
    .description('Revoke a token; nodes that joined with it stay')
    .argument('<id|name|token>', "the token's id, its name, or the token itself")
    .addHelpText('after', examples('berth token revoke laptop', 'berth token revoke "$LEAKED_TOKEN"'))
    .action(async (text: string) => {
      const revoked = await api.call('DELETE /v1/tokens/:name', { params: { name: idOrName(text) } });
      output.result(revoked, () => [`Revoked the ${revoked.kind} token ${revoked.name} (${revoked.id}).`]);
    });
}

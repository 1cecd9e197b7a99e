import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Ruleset } from '../../../../agent/hooks/network/rules/ruleset.ts';
import { changes, endpoint, HOST, service, update, viewOf } from './support.ts';

const PORT = { published: 8080, target: 80, protocol: 'tcp' };
const WEB = service('a_web', '10.9.255.1', { ports: [PORT] });

function commandsFor(rules, parts) {
  rules.apply(update(parts));
  return rules.take().commands;
}

/** Follows commands, and gives what they leave, with each pool's members in no order. */
class Table {
  entries = new Map();

  run(commands) {
    for (const line of commands.flatMap((command) => command.split('\n'))) {
      const [, verb, kind, name, rest] = /^(\w+) (\w+) ip berth (\w+) ?(.*)$/.exec(line);
      const [key, value] = kind === 'element' ? rest.slice(2, -2).split(' : ') : [kind === 'rule' ? rest : ''];
      const id = `${kind} ${name} ${key}`;
      if (verb === 'flush')
        for (const each of this.entries.keys()) each.startsWith(`rule ${name} `) && this.entries.delete(each);
      else expect(this.entries.has(id), line).toBe(verb === 'delete');
      if (verb === 'add') this.entries.set(id, value);
      if (verb === 'delete') this.entries.delete(id);
    }
    return [...this.entries]
      .map(([id, value]) => `${id.replace(/^(element (service|near|far)_\w+) \d+$/, '$1')} ${value}`)
      .sort();
  }
}

test('any run of changes leaves the table that a fresh start would make, with no text of a user in it', () => {
  fc.assert(
    fc.property(fc.array(changes(true), { maxLength: 8 }), (steps) => {
      const [view, rules, table] = [viewOf(), new Ruleset(HOST), new Table()];
      for (const step of steps) {
        const commands = commandsFor(rules, view.apply(step));
        expect(commands.join()).not.toMatch(/a_web|front|ruleset|[$"#]/);
        table.run(commands);
      }
      expect(table.run([])).toEqual(new Table().run(commandsFor(new Ruleset(HOST), view.whole())));
      expect(table.run(commandsFor(rules, view.apply(update({ full: true }))))).toEqual([]);
    }),
    { seed: 1, numRuns: 60 },
  );
});

test('a task that leaves a service of 2,000 costs as many commands as one that leaves a service of 3', () => {
  const cost = (replicas) => {
    const endpoints = Array.from({ length: replicas }, (_, index) =>
      endpoint(`t${index}`, 'a_web', `10.9.${2 + (index >> 7)}.${2 + (index & 127)}`, { ports: [PORT] }),
    );
    const rules = new Ruleset(HOST);
    commandsFor(rules, { services: [WEB], endpoints });
    return commandsFor(rules, { removed: { endpoints: ['t0'] } }).length;
  };
  expect(cost(2000)).toBe(cost(3));
});

test('a port leads to local tasks while there are any, then to the others, and nowhere while it is busy', () => {
  const [rules, table] = [new Ruleset(HOST), new Table()];
  const portAfter = (parts) => table.run(commandsFor(rules, parts)).find((entry) => entry.startsWith('element ports'));
  const near = endpoint('near', 'a_web', '10.9.1.2', { ports: [PORT] });
  const far = endpoint('far', 'a_web', '10.9.2.2', { ports: [PORT] });
  expect(portAfter({ services: [WEB] })).toBeUndefined();
  expect(portAfter({ endpoints: [near, far] })).toMatch(/tcp \. 8080 goto near_/);
  expect(portAfter({ endpoints: [{ ...near, isServing: false }] })).toMatch(/goto far_/);
  rules.setBusyPorts(new Set(['8080/tcp']));
  expect(portAfter({})).toBeUndefined();
  rules.setBusyPorts(new Set());
  expect(portAfter({})).toMatch(/goto far_/);
});

test.each([
  [{}, ['resolvers { 10.9.1.2 : 192.0.2.53 }']],
  [
    { resolvers: ['127.0.0.1', '2001:db8::1', '10.9.2.2', 'x; drop', '192.0.2.9'] },
    ['resolvers { 10.9.1.2 : 192.0.2.9 }'],
  ],
  [{ resolvers: ['192.0.2.10'] }, ['resolvers { 10.9.1.2 : 192.0.2.10 }', 'asks_host { 10.9.1.2 }']],
  [{ isInternal: true }, []],
])('with no agent, the queries of a task with %j go to %j', (more, elements) => {
  const commands = commandsFor(new Ruleset(HOST), { endpoints: [endpoint('t', 'a_web', '10.9.1.2', more)] });
  expect(commands.flatMap((command) => /(?:resolvers|asks_host) .*/.exec(command) ?? [])).toEqual(elements);
});

import fc from 'fast-check';
import { expect, test } from 'vitest';
import { expandTemplates, hasTemplates } from '../../../shared/model/templates.ts';

const context = {
  Node: { Hostname: 'n1', Platform: { OS: 'linux', Architecture: 'x86_64' } },
  Service: { Name: 'demo_web', Labels: { tier: 'front', 'a.b': '{{.Task.Slot}}' } },
  Task: { Slot: '2' },
  functions: { env: (name) => `$${name}` },
};

test.each([
  ['{{.Node.Hostname}}-{{ .Task.Slot }}', 'n1-2'],
  ['a \n{{- .Node.Platform.OS -}}\t b', 'alinuxb'],
  ['{{index .Service.Labels "a.b"}}{{index .Service.Labels `none`}}', '{{.Task.Slot}}'],
  ['{{.Service.Labels.tier}}', 'front'],
  ['{{.Service.Labels}}', 'map[a.b:{{.Task.Slot}} tier:front]'],
  ['{{join "." .Service.Name (index .Service.Labels "tier") .Task.Slot}}', 'demo_web.front.2'],
  ['{{ "HOME" | env }}', '$HOME'],
  ['{{ .Name }} {"a":{{.Task.Slot}}}', '{{ .Name }} {"a":2}'],
])('%j is expanded', (text, expanded) => {
  expect(expandTemplates(text, context)).toBe(expanded);
});

test.each([
  'Host(`{{ normalize .Name }}`)',
  '{{ index .Labels "a" }} {{- "x" -}} {{}} {{',
  '{{.Node.ID}}',
  '{{.Node.Platform}}',
  '{{.Node.constructor}}',
  '{{printf "%s" .Task.Slot}}',
  '{{.Task.Slot .Task.Slot}}',
  '{{.Task.Slot) x}}',
])('%j stays as it is', (text) => {
  expect(expandTemplates(text, context)).toBe(text);
});

test('a text without a template of Swarm is never changed', () => {
  const pieces = fc.constantFrom(
    '{{',
    '}}',
    '{{- ',
    ' -}}',
    ' ',
    '(',
    ')',
    '|',
    '"',
    'join',
    'index',
    '.Name',
    '.Task',
  );
  const property = fc.property(fc.array(pieces, { maxLength: 20 }), (all) => {
    const text = all.join('');
    if (!hasTemplates(text)) expect(expandTemplates(text, context)).toBe(text);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test.each(['{{', '{{ ', '(', ' '])('a megabyte of %j is read through', (piece) => {
  const text = `{{${piece.repeat(2 ** 20)}.Task.Slot`;
  expect(expandTemplates(text, context)).toBe(text);
});

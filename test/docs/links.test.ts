import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import GithubSlugger from 'github-slugger';
import { marked } from 'marked';
import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { output } from '../../scripts/process.ts';

const listing = await output(['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'], { cwd: ROOT });
const files = listing.split('\0').filter((file) => file && !file.startsWith('test/fixtures/') && exists(file));
const pages = new Map(files.filter((file) => file.endsWith('.md')).map((file) => [file, parse(read(file))]));

function exists(path: string) {
  return existsSync(join(ROOT, path));
}

function read(path: string) {
  return readFileSync(join(ROOT, path), 'utf8');
}

/** A page's relative links, and the anchors that GitHub gives its headings. */
function parse(markdown: string) {
  const slugger = new GithubSlugger();
  const textOf = (token) => token.tokens?.map(textOf).join('') ?? token.text;
  const links: string[] = [];
  const anchors: string[] = [];
  void marked.walkTokens(marked.lexer(markdown), (token) => {
    if (token.type === 'heading') anchors.push(slugger.slug(textOf(token)));
    if ((token.type === 'link' || token.type === 'image') && !URL.canParse(token.href)) links.push(token.href);
  });
  return { links, anchors };
}

function leadsSomewhere(link: string, from: string) {
  const [path, anchor] = link.split('#').map(decodeURIComponent);
  const target = path ? join(dirname(from), path) : from;
  return anchor === undefined ? exists(target) : pages.get(target)?.anchors.includes(anchor);
}

test('every relative link leads to a file, and to a heading if it names one', () => {
  expect(pages.get('README.md')?.links).toContain('docs/first-cluster.md');
  const broken = [...pages].flatMap(([page, { links }]) =>
    links.filter((link) => !leadsSomewhere(link, page)).map((link) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test('every page that code, a script or an example names exists', () => {
  const broken = files
    .filter((file) => !/\.(md|png)$|^package-lock\.json$/.test(file))
    .flatMap((file) =>
      (read(file).match(/\bdocs\/[\w/-]+\.md(#[\w-]+)?/g) ?? [])
        .filter((link) => !leadsSomewhere(link, 'README.md'))
        .map((link) => `${file}: ${link}`),
    );
  expect(broken).toEqual([]);
});

test.each(['CONTRIBUTING.md', 'docs/architecture.md', 'docs/testing.md'])('every path that %s names exists', (page) => {
  const paths = read(page).match(/(?<=`)(shared|manager|agent|cli|scripts|test)\/[\w./-]*(?=`)/g) ?? [];
  expect(paths).not.toEqual([]);
  expect(paths.filter((path) => !exists(path) && !path.includes('format-N'))).toEqual([]);
});

test('every source file that a comment names exists', () => {
  const sources = files.filter((file) => /\.tsx?$/.test(file));
  // A name is a path from the comment's own folder, or the end of a path.
  const isFile = (name: string, from: string) =>
    name.startsWith('.') ? exists(join(dirname(from), name)) : sources.some((file) => `/${file}`.endsWith(`/${name}`));
  const broken = sources.flatMap((file) =>
    (read(file).match(/^\s*\/?\*.*|(^|\s)\/\/ .*/gm) ?? [])
      .flatMap((comment) => comment.match(/(?<![\w*./-])[\w./-]*\w\.tsx?\b/g) ?? [])
      .filter((name) => !isFile(name, file))
      .map((name) => `${file}: ${name}`),
  );
  expect(broken).toEqual([]);
});

import { dirname, join } from 'node:path';
import { InputError } from '../../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { LIMITS, WALK_COST } from '../limits.ts';
import { withEnvFiles } from '../read/dotenv.ts';
import { interpolateTree } from '../read/interpolate.ts';
import { isFile, readSource } from '../read/text.ts';
import { parseYaml } from '../read/yaml.ts';
import { composeFile } from '../schema/file.ts';
import { didYouMean, type Node } from '../tree.ts';
import { merge, SERVICE_PATH, settle } from './merge.ts';

const SECTIONS = ['services', 'networks', 'volumes', 'secrets', 'configs', 'models'];

export interface Document {
  path: string;
  tree: Node;
}

export async function readDocuments(path: string, context: Context, namedBy?: Node): Promise<Document[]> {
  const source = await readSource(path, context, namedBy);
  return parseYaml(source, context).map((tree) => ({ path, tree }));
}

/**
 * Merges documents in order, each with its `include` and `extends` resolved. `including` lists the files that led here.
 */
export async function assemble(documents: Document[], context: Context, including: string[] = []): Promise<Node> {
  let project: Node | undefined;
  for (const { path, tree } of documents) {
    let file = composeFile(interpolateTree(tree, context), context);
    let included: Node | undefined;
    for (const entry of file.get('include')?.items ?? []) {
      included = layer(included, await include(entry, context, [...including, path]), context);
    }
    file = await new Extender(context).extendAll(file.set({ include: undefined }), included);
    project = layer(project, included ? merge(included, file) : file, context);
  }
  if (!project) throw new InputError('the Compose file is empty');
  return project;
}

function layer(base: Node | undefined, over: Node, context: Context): Node {
  // Each merge walks everything merged so far, so thousands of documents would take quadratic time without this charge.
  if (base) context.budget.spendWalk(over, base);
  return settle(merge(base, over));
}

async function include(entry: Node, outer: Context, including: string[]): Promise<Node> {
  const paths = entry.get('path')?.items ?? [];
  if (including.length > LIMITS.includeDepth) {
    entry.fail(`includes are nested deeper than the limit of ${LIMITS.includeDepth} levels`);
  }
  const documents: Document[] = [];
  for (const path of paths) {
    if (including.includes(path.text)) path.fail('this file includes itself, directly or through others');
    documents.push(...(await readDocuments(path.text, outer, path)));
  }
  if (documents.length === 0) return entry.make({});
  const dir = entry.get('project_directory')?.text || dirname(paths[0]?.text ?? '');
  outer.budget.spend(entry, outer.env.size * WALK_COST);
  const dotenv = join(dir, '.env');
  const envFiles = entry.get('env_file')?.items ?? ((await isFile(dotenv)) ? [dotenv] : []);
  const project = await assemble(documents, { ...outer, dir, env: await withEnvFiles(envFiles, outer) }, including);
  return project.mapValues((section, key) => (SECTIONS.includes(key) ? section : undefined));
}

/** Resolves `extends`, reading each other file once. */
class Extender {
  readonly #context: Context;
  readonly #servicesByFile = new Map<string, Node | undefined>();

  constructor(context: Context) {
    this.#context = context;
  }

  async extendAll(file: Node, included: Node | undefined): Promise<Node> {
    const services = file.get('services');
    if (!services?.isMap) return file;
    const siblings = merge(included?.get('services'), services, 'services');
    const extended = new Map<string, Node>();
    for (const [name, service] of services.entries) extended.set(name, await this.#extend(service, siblings, []));
    return file.set({ services: services.with(extended) });
  }

  async #extend(service: Node, siblings: Node | undefined, chain: Node[]): Promise<Node> {
    const link = service.get('extends');
    const name = link?.get('service');
    if (!link || !name) return service;
    if (chain.includes(link)) link.fail('this service extends itself, directly or through others');
    if (chain.length >= LIMITS.extendsDepth) {
      link.fail(`services extend each other deeper than the limit of ${LIMITS.extendsDepth} levels`);
    }
    const file = link.get('file');
    const services = file?.text ? await this.#servicesOf(file) : siblings;
    const written = services?.get(name.text);
    if (!written) {
      const hint = didYouMean(name.text, services?.entries.map(([other]) => other) ?? []);
      return name.fail(`there is no service ${name.shown()} in ${file?.text ? 'that' : 'this'} file${hint}`);
    }
    const base = settle(await this.#extend(written, services, [...chain, link]), SERVICE_PATH);
    if (chain.length === 0) this.#context.budget.spendCopy(link, base);
    else this.#context.budget.spendWalk(link, base);
    return merge(base, service.set({ extends: undefined }).tagged(undefined), SERVICE_PATH).tagged(service.tag);
  }

  async #servicesOf(file: Node): Promise<Node | undefined> {
    if (!this.#servicesByFile.has(file.text)) {
      const context = { ...this.#context, dir: dirname(file.text) };
      let services: Node | undefined;
      for (const { tree } of await readDocuments(file.text, context, file)) {
        const own = composeFile(interpolateTree(tree, context), context).get('services');
        if (own) services = merge(services, own, 'services');
      }
      this.#servicesByFile.set(file.text, services);
    }
    return this.#servicesByFile.get(file.text);
  }
}

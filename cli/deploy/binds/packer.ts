import type { Stats } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { contentKey, type FileMount } from '../../../shared/model/secrets.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { canonical } from '../../compose/translate/draft.ts';
import { type Attachments, shownPath } from './attachments.ts';
import { isInside, type ProjectBind } from './project-binds.ts';
import { type Access, type ReadTree, readTree, Unsendable } from './read-tree.ts';

/** A bind that can't be sent as a copy, and the reason. */
export interface Obstacle {
  bind: ProjectBind;
  reason: string;
}

/** Keeps a file's owner only if not everyone may read it, so that two people's checkouts give the same version. */
function asBound(found: Stats): Access {
  const mode = found.mode & 0o777;
  const forAll = found.isDirectory() || mode & 0o100 ? 0o005 : 0o004;
  return (mode & forAll) === forAll ? { mode } : { mode, uid: found.uid, gid: found.gid };
}

/** Turns services' binds into copies that are sent with the stack. */
export class Packer {
  private readonly attachments: Attachments;
  private readonly directory: string;
  /** The reads so far, by path, because many services may bind the same one. */
  private readonly reads = new Map<string, Promise<ReadTree>>();

  constructor(attachments: Attachments, directory: string) {
    this.attachments = attachments;
    this.directory = directory;
  }

  /**
   * Packs all of a service's binds or none. One bind that can't be copied pins the service, which then needs no copies.
   */
  async pack(service: ServiceSpec, binds: ProjectBind[]): Promise<ServiceSpec | Obstacle> {
    const writable = binds.find(({ mount }) => !mount.readOnly);
    if (writable) return { bind: writable, reason: 'it is writable' };
    const found = new Map<ProjectBind, ReadTree>();
    const keyOf = ({ name }: ProjectBind): string => contentKey({ kind: 'bind', name });
    let blamed = binds[0] as ProjectBind;
    try {
      for (blamed of binds) found.set(blamed, await this.read(blamed.source.text));
      this.attachments.add(new Map([...found].map(([bind, { tree }]) => [keyOf(bind), tree])));
    } catch (error) {
      if (error instanceof Unsendable) return { bind: blamed, reason: error.message };
      throw error;
    }
    for (const [bind, read] of found) await this.warnOfLinks(bind, read);
    return withCopies(service, binds);
  }

  private read(path: string): Promise<ReadTree> {
    const read = this.reads.get(path) ?? readTree(path, asBound);
    this.reads.set(path, read);
    return read;
  }

  private async warnOfLinks({ source }: ProjectBind, read: ReadTree): Promise<void> {
    this.attachments.warnOfLinks(source, read);
    if (isInside(this.directory, source.text) && !isInside(await realpath(this.directory), await realpath(source.text)))
      this.attachments.warn(source, `${shownPath(source)} is a link out of the project, and what it leads to is sent`);
  }
}

function withCopies({ task, ...service }: ServiceSpec, binds: ProjectBind[]): ServiceSpec {
  const { mounts = [], files = [], ...container } = task.container;
  const copies = binds.map(({ name, mount: { target } }): FileMount => ({ kind: 'bind', name, target }));
  const staying = mounts.filter((mount) => !binds.some((bind) => bind.mount === mount));
  const changed = {
    ...(staying.length > 0 && { mounts: staying }),
    files: canonical([...files, ...copies], ({ target }) => target),
  };
  return { ...service, task: { ...task, container: { ...container, ...changed } } };
}

import type { Revision } from '../../shared/api/schemas.ts';
import { composeName } from '../../shared/model/compose-names.ts';
import { table } from './table.ts';
import { shortImage, shortList } from './text.ts';

type Service = Revision['services'][number];

function changeOf({ name, action, image, imageDigest, changes, failed }: Service): string {
  const pinned = shortImage(imageDigest === null || image.includes('@') ? image : `${image}@${imageDigest}`);
  const fields = changes.map((field) => (/^image(Digest)?$/.test(field) ? pinned : composeName(field)));
  const what = {
    create: `created from ${pinned}`,
    update: shortList([...new Set(fields)]) || 'updated',
    unchanged: 'unchanged',
    remove: 'removed',
  }[action];
  return `${name}: ${what}${failed ? ' (failed)' : ''}`;
}

/** The table of `berth history`, with a row for each service that a revision changed. */
export function historyTable(revisions: Revision[]): string[] {
  const rows = revisions.flatMap((revision) => {
    const changes = revision.services.filter(({ action }) => action !== 'unchanged').map(changeOf);
    return (changes.length > 0 ? changes : ['']).map((change) => ({ ...revision, change }));
  });
  return table(rows, {
    REVISION: ({ revision, current }) => `${revision}${current ? '*' : ''}`,
    TIME: ({ time }) => time.replace(/\.\d+/, ''),
    BY: ({ actor }) => actor,
    CAUSE: ({ cause }) => cause,
    CHANGE: ({ change }) => change,
  });
}

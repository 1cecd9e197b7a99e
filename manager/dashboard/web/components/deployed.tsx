import type { VNode } from 'preact';
import { call } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import type { Model } from '../data/model.ts';
import { Await, Facts, timeText } from './basics.tsx';
import type { Target } from './service-actions.tsx';
import { nameOf } from './service-actions.tsx';

/** What is deployed, from where and by whom. The page never gets environment values, whatever its token is. */
export function DeployedFile({ target, model }: { target: Target; model: Model }): VNode {
  const of = nameOf(target);
  const loaded = useLoaded(of, model.lastEvent, (signal) => call('GET /v1/export/masked', { query: { of }, signal }));
  return (
    <Await loaded={loaded}>
      {({ source, revision, time, actor, cause, stack, yaml }) => (
        <section class="card padded" aria-label="Deployed">
          <Facts
            facts={[
              ['From', source && `${source.files.join(', ')} on ${source.host}`],
              ['Revision', time && `${revision}: ${cause} by ${actor}, ${timeText(time, true)}`],
            ]}
          />
          <pre class="file">{yaml.replace(/\$\{HIDDEN:[^}]*\}/g, '***')}</pre>
          <p class="muted">
            Values are hidden here. <code>berth export {stack}</code> gives an admin the whole file.
          </p>
        </section>
      )}
    </Await>
  );
}

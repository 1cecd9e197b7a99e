import type { VNode } from 'preact';
import type { OverviewService } from '../../../../shared/api/overview.ts';
import { moveInWords } from '../../../../shared/api/phrases.ts';
import { briefReason } from '../../../../shared/util/text.ts';
import type { Model } from '../data/model.ts';
import { linkTo } from '../data/route.ts';
import { serviceStatus } from '../data/status.ts';
import { count, Pill } from './basics.tsx';
import { StandbyLag } from './standby.tsx';

export function isRollingOut({ update }: OverviewService): boolean {
  return update !== null && update.state !== 'completed';
}

/** A progress bar of the replicas that are up, and during a rollout of those on the new release. */
export function Rollout({ service }: { service: OverviewService }): VNode {
  const { desired, running, updated, job } = service;
  const isRolling = isRollingOut(service);
  const done = job ? job.completed : isRolling ? updated : running;
  const text = `${count(done)} of ${count(desired)} ${job ? 'completed' : isRolling ? 'updated' : 'running'}`;
  const width = (slots: number): { width: string } => ({ width: `${(100 * slots) / (desired || 1)}%` });
  return (
    <div class="rollout">
      <div
        class="track"
        role="progressbar"
        aria-label={service.name}
        aria-valuemax={desired}
        aria-valuenow={done}
        aria-valuetext={text}
      >
        <div class={isRolling ? 'new' : 'up'} style={width(done)} />
        <div class="earlier" style={width(job ? running : running - done)} />
      </div>
      <span>{service.stopped ? 'stopped' : job && desired === 0 ? 'no run yet' : text}</span>
    </div>
  );
}

/** The images that run, the one that is wanted if that is another, and what the registry has that is newer. */
export function ServiceImage({ service }: { service: OverviewService }): VNode {
  const { image, runningImages = [image], newerImage } = service;
  const { tagMoved, newerTags = [] } = newerImage ?? {};
  return (
    <>
      <code>{runningImages.join(', ')}</code>
      {!runningImages.includes(image) && (
        <span class="muted">
          {' '}
          (wanted: <code>{image}</code>)
        </span>
      )}{' '}
      {tagMoved && (
        <span class="tag news" title="The registry has another image under this tag. Update moves to it.">
          tag moved
        </span>
      )}{' '}
      {newerTags.length > 0 && (
        <span class="tag news" title="To move to a newer version, name it in the Compose file and deploy.">
          newer: {newerTags.join(', ')}
        </span>
      )}
    </>
  );
}

function remarkOn({ move, stopped, update, reason }: OverviewService): string {
  if (move) return moveInWords(move);
  return stopped ? '' : briefReason(update?.message ?? reason ?? '');
}

export function ServiceTable({ services, model }: { services: OverviewService[]; model: Model }): VNode {
  return (
    <table class="card rows services">
      <thead>
        <tr>
          <th>Service</th>
          <th>State</th>
          <th>Tasks</th>
          <th>Image</th>
        </tr>
      </thead>
      <tbody>
        {services.map((service) => (
          <tr key={service.name}>
            <th scope="row">
              <a href={linkTo('services', service.name)}>{service.name}</a>{' '}
              {service.mode !== 'replicated' && <span class="tag">{service.mode}</span>}
            </th>
            <td>
              <Pill {...serviceStatus(service, model.tasksByService.of(service.name))} />
            </td>
            <td>
              <Rollout service={service} />
            </td>
            <td class="wide">
              <ServiceImage service={service} />
              <div class="muted">{remarkOn(service)}</div>
              {service.standby && (
                <div class="muted">
                  Standby <StandbyLag standby={service.standby} model={model} />{' '}
                  {briefReason(service.standby.problem ?? '')}
                </div>
              )}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { OverviewService } from '../../../../shared/api/overview.ts';
import { moveInWords } from '../../../../shared/api/phrases.ts';
import { Facts, Heading, Note, Tabs, Time, timeText } from '../components/basics.tsx';
import { DeployedFile } from '../components/deployed.tsx';
import { Events } from '../components/events.tsx';
import { History } from '../components/history.tsx';
import { Logs } from '../components/logs.tsx';
import { TaskCounts } from '../components/node-card.tsx';
import type { Target } from '../components/service-actions.tsx';
import { Actions } from '../components/service-actions.tsx';
import { Rollout, ServiceImage } from '../components/services.tsx';
import { StandbyLag } from '../components/standby.tsx';
import { TaskTable } from '../components/tasks.tsx';
import { Why } from '../components/why.tsx';
import type { Model } from '../data/model.ts';
import { linkTo } from '../data/route.ts';
import { needsAttention, serviceStatus } from '../data/status.ts';

const TABS = ['tasks', 'why', 'logs', 'events', 'history', 'deployed'];

function About({ service, model }: { service: OverviewService; model: Model }): VNode {
  const { mode, ports, job, labels, standby } = service;
  const listed = Object.entries(labels).map(([key, value]) => (
    <li key={key}>
      <code>
        <bdi>{key}</bdi>=<bdi>{value}</bdi>
      </code>
    </li>
  ));
  return (
    <>
      <Facts
        facts={[
          ['Image', <ServiceImage key="image" service={service} />],
          ['Mode', mode],
          ['Ports', ports.join(', ')],
          ['Standby', standby && <StandbyLag key="standby" standby={standby} model={model} />],
          ['Failover', standby?.failover],
          [
            'Schedule',
            job?.schedule && (
              <>
                <code>{job.schedule}</code> {job.timezone ?? 'UTC'}
              </>
            ),
          ],
          ['Next run', job?.nextRunAt && <Time at={job.nextRunAt} hasZone />],
          ['Last run', job?.lastRunAt ? `${job.lastResult}, ${timeText(job.lastRunAt, true)}` : job?.lastResult],
        ]}
      />
      {listed.length > 0 && (
        <ul class="labels" aria-label="Labels">
          {listed}
        </ul>
      )}
    </>
  );
}

export function ServicePage({ service, tab, model }: { service: OverviewService; tab: string; model: Model }): VNode {
  const { name, stack, update, reason, standby, move } = service;
  const target: Target = { kind: 'service', name };
  const tasks = model.tasksByService.of(name);
  const status = serviceStatus(service, tasks);
  // The default tab is chosen once, or the view would switch under the reader as tasks come and go.
  const [firstTab] = useState(status.tone === 'warn' && status.label !== 'unknown' ? 'why' : 'tasks');
  const current = TABS.includes(tab) ? tab : firstTab;
  const trouble = update?.message ?? (needsAttention(status) && !move ? reason : null);
  const above = (
    <>
      <a href="#/stacks">Stacks</a> / <a href={linkTo('stacks', stack)}>{stack}</a>
    </>
  );
  return (
    <>
      <Heading title={name} above={above} status={status}>
        <Actions target={target} services={[service]} />
      </Heading>
      {trouble && <Note tone={status.tone === 'bad' ? 'bad' : 'warn'}>{trouble}</Note>}
      {move && <Note tone="busy">{moveInWords(move)}</Note>}
      {standby?.problem && <Note tone="warn">Standby: {standby.problem}</Note>}
      {status.label === 'stopped' && (
        <Note tone="idle">
          {service.replicas === 0
            ? 'This service has 0 replicas, and runs nothing until it is scaled up.'
            : 'This service is stopped, and stays so until it is started.'}
        </Note>
      )}
      <div class="columns">
        <section class="card padded" aria-label="About">
          <About service={service} model={model} />
        </section>
        <section class="card padded" aria-label="Progress">
          <Rollout service={service} />
          <TaskCounts tasks={tasks} />
        </section>
      </div>
      <Tabs tabs={TABS} current={current} linkOf={(each) => linkTo('services', name, each)} />
      {current === 'tasks' && <TaskTable tasks={tasks} of={target} />}
      {current === 'why' && <Why service={name} model={model} />}
      {current === 'logs' && <Logs target={target} tasks={tasks.length} />}
      {current === 'events' && <Events model={model} about={(event) => event.service === name} />}
      {current === 'history' && <History stack={stack} service={name} model={model} />}
      {current === 'deployed' && <DeployedFile target={target} model={model} />}
    </>
  );
}

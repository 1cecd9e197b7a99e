import type { VNode } from 'preact';
import type { OverviewService } from '../../../../shared/api/overview.ts';
import { hasWords } from '../../../../shared/util/text.ts';
import { Empty, Heading, Paged, Search, Tabs } from '../components/basics.tsx';
import { DeployedFile } from '../components/deployed.tsx';
import { Events } from '../components/events.tsx';
import { History } from '../components/history.tsx';
import { Logs } from '../components/logs.tsx';
import type { Target } from '../components/service-actions.tsx';
import { Actions } from '../components/service-actions.tsx';
import { ServiceTable } from '../components/services.tsx';
import { TaskTable } from '../components/tasks.tsx';
import type { Model } from '../data/model.ts';
import { linkTo, useRemembered } from '../data/route.ts';
import { serviceStatus } from '../data/status.ts';

const ROWS_AT_ONCE = 60;
const TABS = ['services', 'tasks', 'logs', 'events', 'history', 'deployed'];

function ByStack({ services, model }: { services: OverviewService[]; model: Model }): VNode {
  return (
    <>
      {[...new Set(services.map(({ stack }) => stack))].map((stack) => (
        <section key={stack} class="stack" aria-label={stack}>
          <h2>
            <a href={linkTo('stacks', stack)}>{stack}</a>
          </h2>
          <ServiceTable services={services.filter((service) => service.stack === stack)} model={model} />
        </section>
      ))}
    </>
  );
}

export function StacksPage({ model }: { model: Model }): VNode {
  const [typed, setTyped] = useRemembered('filter', '');
  const all = model.services.list();
  const found = all.filter((service) =>
    hasWords(typed, () => [
      service.name,
      service.image,
      service.newerImage && 'newer',
      service.newerImage?.tagMoved ? 'tag moved' : undefined,
      serviceStatus(service, model.tasksByService.of(service.name)).label,
    ]),
  );
  return (
    <>
      <Heading title="Stacks">
        <Search label="Filter by name, image or state" text={typed} onText={setTyped} />
      </Heading>
      {all.length === 0 && (
        <Empty title="Nothing is deployed yet">
          Run <code>berth deploy -f compose.yaml NAME</code>.
        </Empty>
      )}
      {all.length > 0 && found.length === 0 && <Empty title="No service matches" />}
      <Paged key={typed} items={found} size={ROWS_AT_ONCE}>
        {(shown) => <ByStack services={shown} model={model} />}
      </Paged>
    </>
  );
}

interface StackProps {
  name: string;
  services: OverviewService[];
  tab: string;
  model: Model;
}

export function StackPage({ name, services, tab, model }: StackProps): VNode {
  const current = TABS.includes(tab) ? tab : 'services';
  const target: Target = { kind: 'stack', name };
  const tasks = services.flatMap((service) => model.tasksByService.of(service.name));
  return (
    <>
      <Heading title={name} above={<a href="#/stacks">Stacks</a>}>
        <Actions target={target} services={services} />
      </Heading>
      <Tabs tabs={TABS} current={current} linkOf={(each) => linkTo('stacks', name, each)} />
      {current === 'services' && (
        <Paged items={services} size={ROWS_AT_ONCE}>
          {(shown) => <ServiceTable services={shown} model={model} />}
        </Paged>
      )}
      {current === 'logs' && <Logs target={target} tasks={tasks.length} />}
      {current === 'tasks' && <TaskTable tasks={tasks} of={target} />}
      {current === 'deployed' && <DeployedFile target={target} model={model} />}
      {current === 'events' && <Events model={model} about={(event) => event.stack === name} />}
      {current === 'history' && <History stack={name} model={model} />}
    </>
  );
}

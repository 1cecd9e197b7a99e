import { containerName } from '../../../agent/docker/engine.ts';
import { TaskHooks } from '../../../agent/hooks/runner.ts';
import { Reconciler } from '../../../agent/reconciler/reconciler.ts';
import { TaskFiles } from '../../../agent/reconciler/task-files.ts';
import { memoryState, OWNER, recordingLog, task } from './builders.ts';
import { FakeClock, FakeEngine } from './fakes.ts';

/** A reconciler on an in-memory engine, with these tasks assigned. */
export async function node(...first) {
  const clock = new FakeClock();
  const log = recordingLog();
  const it = {
    clock,
    log,
    engine: new FakeEngine(clock),
    state: memoryState(),
    history: [],
    async boot() {
      await it.reconciler?.stop();
      it.reconciler = new Reconciler({
        taskHooks: new TaskHooks(),
        engine: it.engine,
        owner: OWNER,
        clock,
        log,
        files: await TaskFiles.open({ state: it.state, clock, log }),
        onEngine: () => undefined,
        onReports: (reports) => it.history.push(...reports),
      });
      void it.reconciler.start();
      await clock.advance();
    },
    assign(tasks, keep) {
      it.reconciler.assign({ full: true, tasks, removed: [], keep });
      return clock.advance();
    },
    exit(id, code) {
      it.engine.exit(containerName(task(id)), code);
      return clock.advance();
    },
    report: (id) => it.reconciler.reports().find((report) => report.id === id),
  };
  await it.boot();
  if (first.length > 0) await it.assign(first);
  return it;
}

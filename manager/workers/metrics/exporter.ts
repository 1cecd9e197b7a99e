import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { NodeUsage, TaskStats } from '../../../shared/protocol/usage.ts';
import type { Loop } from '../../loop.ts';
import { GAUGES, TASK_METRICS } from './gauges.ts';

const BUCKETS_S = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

/** Answers Prometheus. It is made at the first scrape, so a manager that nobody scrapes loads and counts nothing. */
export class MetricsExporter {
  private readonly loop: Loop;
  private readonly timings = new Registry();

  constructor(loop: Loop) {
    this.loop = loop;
    const histogram = (name: string, help: string): Histogram =>
      new Histogram({ name: `berth_loop_${name}_seconds`, help, buckets: BUCKETS_S, registers: [this.timings] });
    const decide = histogram('decide', 'Time to run a batch of commands and decide what follows');
    const commit = histogram('commit', "Time to make a batch's changes durable");
    loop.onTimed = ({ decideMs, commitMs }) => {
      decide.observe(decideMs / 1000);
      if (commitMs !== undefined) commit.observe(commitMs / 1000);
    };
  }

  /** The gauges are made anew each time, so what has left the cluster leaves no series behind. */
  async scrape(usage: NodeUsage[], tasks: TaskStats[]): Promise<{ contentType: string; text: string }> {
    const registry = Registry.merge([this.timings]);
    await this.loop.read((state, nowMs) => {
      for (const { name, help, labelNames, samples } of GAUGES) {
        const gauge = new Gauge({ name, help, labelNames, registers: [registry] });
        for (const [labels, value] of samples({ state, usage, nowMs }))
          if (value !== undefined) gauge.inc(labels, value);
      }
    });
    for (const { name, help, field } of TASK_METRICS) {
      const options = { name, help, labelNames: ['stack', 'service', 'slot', 'node', 'task'], registers: [registry] };
      const metric = name.endsWith('_total') ? new Counter(options) : new Gauge(options);
      for (const { stack, service, slot, node, task, [field]: value } of tasks)
        if (value !== null) metric.inc({ stack, service, slot, node, task }, value);
    }
    return { contentType: registry.contentType, text: await registry.metrics() };
  }
}

import { readFileSync, writeFileSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { ROOT } from '../../scripts/checkout.ts';
import { terminate } from '../../scripts/process.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually } from '../support/eventually.ts';
import { HUB, httpGet, lab } from '../support/lab.ts';

test("Prometheus scrapes a real node's usage, with the manual's configuration", async () => {
  const cluster = await startCluster({ hosts: ['n1'], managerArgs: ['--node-timeout', '30s'] });
  const inDir = (name) => join(cluster.dir, name);
  const [, example] = /```yaml\n(.*?)```/s.exec(readFileSync(join(ROOT, 'docs/monitoring.md'), 'utf8'));
  const [job] = parse(example).scrape_configs;
  job.tls_config.ca_file = join(cluster.manager.dataDir, 'manager/ca.crt');
  job.authorization.credentials_file = inDir('token');
  job.static_configs = [{ targets: [`${lab.address(HUB)}:7373`] }];
  writeFileSync(inDir('token'), `${await cluster.berth('token', 'read')}\n`);
  writeFileSync(inDir('prometheus.yml'), stringify({ global: { scrape_interval: '3s' }, scrape_configs: [job] }));
  const prometheus = lab.spawn(
    HUB,
    ['prometheus', `--config.file=${inDir('prometheus.yml')}`, `--storage.tsdb.path=${inDir('tsdb')}`],
    { stdio: 'ignore' },
  );
  onTestFinished(() => terminate(prometheus, 'SIGKILL'));
  const ask = async (query) => {
    const answer = await httpGet(`http://127.0.0.1:9090/api/v1/query?${new URLSearchParams({ query })}`);
    return Number(JSON.parse(answer).data.result[0].value[1]);
  };

  const usedBytes = await eventually(() => ask('berth_node_memory_used_bytes{node="n1"}'), { timeoutMs: 60_000 });
  expect(usedBytes).toBeGreaterThan(process.memoryUsage().heapUsed);
  expect(usedBytes).toBeLessThan(totalmem());
  expect(await ask('berth_node_up{node="n1"}')).toBe(1);
  const [usage] = await cluster.read('/v1/usage');
  expect(usage).toMatchObject({ node: 'n1', totalCpus: cpus().length, totalMemoryBytes: totalmem() });
  expect(usage.cpus).toBeLessThanOrEqual(usage.totalCpus);
});

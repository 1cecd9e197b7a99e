import { baseOf } from './queries.ts';
import type { Node, Service, Task } from './records.ts';
import type { Transaction } from './transaction.ts';

// Events about a node, a service or a task. Each message is the subject's name followed by `what`.

export function emitNodeEvent(tx: Transaction, node: Node, type: string, what: string, actor?: string): void {
  tx.emit({ type: `node.${type}`, message: `${node.name} ${what}`, node: node.name, actor });
}

export function emitServiceEvent(tx: Transaction, service: Service, type: string, what: string, actor?: string): void {
  tx.emit({ type, message: `${service.name} ${what}`, stack: service.stack, service: service.name, actor });
}

export function emitTaskEvent(tx: Transaction, task: Task, type: string, what: string): void {
  const { stack, service } = task.spec;
  const node = tx.state.nodes.get(task.nodeId)?.name;
  const name = baseOf(task) === task.nodeId ? service : `${service}.${baseOf(task)}`;
  tx.emit({ type, message: `${name} on ${node ?? 'no node'} ${what}`, stack, service, task: task.id, node });
}

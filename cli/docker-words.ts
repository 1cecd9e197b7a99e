// What to type in place of the commands of `docker compose` and `docker service` that Berth doesn't have.
import { InputError } from '../shared/util/errors.ts';

const DEPLOY = '"berth deploy" builds, creates and starts what the Compose file has';
const STOP = '"berth stop" stops a stack or service, and "berth start" starts it again';

const INSTEAD: Record<string, string> = {
  attach: '"berth logs -f SERVICE" follows its output, and "berth exec SERVICE sh" opens a shell',
  build: DEPLOY,
  commit: 'run "docker commit" on the node; "berth ps --json" has the container\'s id',
  compose: 'leave that word out, as in "berth logs"; "berth deploy" takes the place of "up"',
  convert: '"berth config" prints the resolved file',
  create: DEPLOY,
  down: '"berth rm STACK" removes a stack and keeps its volumes; "berth stop" only stops it',
  images: '"berth inspect" shows the image of each service, and "berth outdated" the newer ones',
  kill: `${STOP}; "berth exec SERVICE kill -HUP 1" sends a signal`,
  pause: STOP,
  port: '"berth ps" shows where each port is published',
  pull: '"berth outdated" lists newer images, and "berth update" moves to them',
  push: '"berth deploy" sends built images to the nodes, with no registry',
  service: 'leave that word out, as in "berth ls", "berth ps", "berth scale" and "berth logs"',
  stack: 'leave that word out, as in "berth deploy", "berth ls", "berth ps" and "berth rm"',
  top: '"berth exec SERVICE ps" lists its processes, and "berth stats" what each task uses',
  unpause: STOP,
  version: 'write "berth --version"',
  volumes: 'write "berth volume ls"',
  wait: '"berth deploy" and "berth restart JOB" wait for a job, and "berth run" exits with its command\'s code',
  watch: 'run "berth deploy" after a change',
};

/** Flags of `docker compose up` that `berth up`, which runs a daemon, doesn't have. */
const UP_FLAG = /^(-d|--detach|--build|--wait|--force-recreate|--remove-orphans|--pull)$/;

/** Flags of `docker compose run` that would make the container more than a one-off. */
const RUN_FLAG = /^(-[dvpP]|--(detach|volume|publish|service-ports|name)(=.*)?)$/;

/** Throws if the command line is one of Docker's that Berth has under another name. */
export function refuseDockerWords([command = '']: string[], args: string[]): void {
  if (Object.hasOwn(INSTEAD, command)) throw new InputError(`Berth has no command "${command}": ${INSTEAD[command]}`);
  const own = args.includes('--') ? args.slice(0, args.indexOf('--')) : args;
  const flag = command === 'run' && own.find((arg) => RUN_FLAG.test(arg));
  if (flag)
    throw new InputError(
      `"berth run" has no ${flag}: its container ends with this command, and has the service's mounts and no ports. For more, add a service or a job to the file`,
    );
  if (command === 'up' && args.some((arg) => UP_FLAG.test(arg)))
    throw new InputError(`"berth up" runs a manager and an agent. For "docker compose up", ${DEPLOY}`);
}

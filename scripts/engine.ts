import { get } from 'node:http';

/** Whether a Docker engine answers on a unix socket. */
export function engineAnswers(socketPath: string): Promise<boolean> {
  return new Promise((resolve) => {
    get({ socketPath, path: '/_ping', agent: false, signal: AbortSignal.timeout(5000) }, (response) => {
      resolve(response.resume().statusCode === 200);
    }).on('error', () => resolve(false));
  });
}

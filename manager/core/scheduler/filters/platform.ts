import { parsePlatform, runsOn } from '../../../../shared/model/platform.ts';
import { listed } from '../explanations.ts';
import { factCheck } from '../facts.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** Refuses a node that can't run the platforms in the Compose file or, if the file names none, those of the image. */
export const platform: Filter = {
  name: 'platform',
  summary: (nodes) => `unsupported platform on ${nodes}`,
  checks({ container, placement }) {
    const fromFile = placement.platforms ?? (container.platform === undefined ? undefined : [container.platform]);
    const names = fromFile ?? placement.imagePlatforms ?? [];
    if (names.length === 0) return [];
    const wanted = names.map(parsePlatform);
    return [
      factCheck({
        kind: 'eligibility',
        paths: ['platform'],
        read: (node) => node.fingerprint.platform,
        passes: (actual) => actual !== undefined && wanted.some((image) => runsOn(image, actual)),
        explain(actual) {
          const own = [actual?.os, actual?.arch, actual?.variant].filter(Boolean).join('/');
          return {
            message: `is ${own}, and the ${fromFile ? 'file asks for' : 'image is for'} ${listed(names)}`,
            fix: { text: `use an image for ${own}${fromFile ? ', and say so in the file' : ''}`, effort: EFFORT.host },
          };
        },
      }),
    ];
  },
};

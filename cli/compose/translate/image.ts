import type { Row } from './draft.ts';

export const IMAGE_ROWS: Record<string, Row> = {
  image: (field, { container }) => {
    container.image = field.text;
  },
};

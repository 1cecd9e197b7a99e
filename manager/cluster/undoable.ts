export type Undo = () => unknown;

/** Runs a set-up that notes how to undo each of its steps. They are undone, last first, if it fails or at `undo`. */
export async function undoable<Made>(
  setUp: (undos: Undo[]) => Promise<Made>,
): Promise<[made: Made, undo: () => Promise<void>]> {
  const undos: Undo[] = [];
  const undo = async (): Promise<void> => {
    for (const step of undos.splice(0).reverse()) await step();
  };
  try {
    return [await setUp(undos), undo];
  } catch (error) {
    await undo();
    throw error;
  }
}

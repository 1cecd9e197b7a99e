import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext, useEffect, useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { messageOf } from '../../../../shared/util/errors.ts';
import { useValue, Value } from '../data/value.ts';
import { Note } from './basics.tsx';

const OUTCOME_MS = 6000;

/** Only for what is shown. It is the manager that refuses a token that may not. */
export const MayChange = createContext(false);

interface Outcome {
  message: string;
  warnings?: string[];
}

const outcome = new Value<Outcome | undefined>(undefined);

/** One with warnings stays until it is dismissed. */
export function LatestOutcome(): VNode {
  const shown = useValue(outcome);
  useEffect(() => {
    const timer = shown?.warnings?.length ? undefined : setTimeout(() => outcome.set(undefined), OUTCOME_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div role="status">
      {shown && (
        <div class="toast">
          <div>
            <strong>{shown.message}</strong>
            {shown.warnings?.map((warning) => (
              <p key={warning}>{warning}</p>
            ))}
          </div>
          <button type="button" onClick={() => outcome.set(undefined)}>
            Dismiss
          </button>
        </div>
      )}
    </div>
  );
}

interface DialogProps {
  title: string;
  verb: string;
  isDestructive?: boolean;
  /** What it has to show first has not come yet. */
  isHeld?: boolean;
  run(): Promise<Outcome>;
  close(): void;
  children: ComponentChildren;
}

/** The focus starts on the first field, or else on Cancel, so that a stray Enter changes nothing. */
export function Dialog({ title, verb, isDestructive, isHeld, run, close, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [{ isRunning, error }, setProgress] = useState<{ isRunning?: boolean; error?: string }>({});
  useLayoutEffect(() => dialog.current?.showModal(), []);

  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    if (isRunning || isHeld) return;
    setProgress({ isRunning: true });
    try {
      outcome.set(await run());
      dialog.current?.close();
    } catch (failure) {
      if (dialog.current?.open) setProgress({ error: messageOf(failure) });
      else outcome.set({ message: `${verb} failed`, warnings: [messageOf(failure)] });
    }
  }

  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={close}>
      <form onSubmit={submit}>
        <h2 id={titleId}>{title}</h2>
        {children}
        {error && <Note tone="bad">{error}</Note>}
        <div class="actions">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button type="submit" class={isDestructive ? 'danger' : 'primary'} aria-disabled={isRunning || isHeld}>
            {verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}

interface ActionProps {
  label: string;
  /** For a screen reader, where the label is one of many alike. */
  name?: string;
  children(close: () => void): VNode;
}

/** A button that opens a dialog. */
export function Action({ label, name, children }: ActionProps): VNode | null {
  const [isOpen, setOpen] = useState(false);
  if (!useContext(MayChange)) return null;
  return (
    <>
      <button type="button" aria-label={name} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && children(() => setOpen(false))}
    </>
  );
}

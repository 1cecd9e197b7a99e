// The buttons and dialogs through which the page changes the cluster, and the toast that reports the outcome.
import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext, useEffect, useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { messageOf, Unconfirmed } from '../../../../shared/util/errors.ts';
import { useValue, Value } from '../data/value.ts';
import { Note } from './basics.tsx';

const OUTCOME_MS = 6000;

/** Whether to show the action buttons. This is not access control: the manager itself refuses a read-only token. */
export const MayChange = createContext(false);

interface Outcome {
  message: string;
  warnings?: string[];
}

const outcome = new Value<Outcome | undefined>(undefined);

/** The toast for the latest action. A toast with warnings stays until it is dismissed. */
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
  /** Blocks submitting until something that the user has to see first, such as a plan, has loaded. */
  isLoading?: boolean;
  /** `force` is set when the user submits again, after being shown the risks that the manager refused for. */
  run(force: true | undefined): Promise<Outcome>;
  close(): void;
  children: ComponentChildren;
}

/**
 * A modal form that runs one action. The focus starts on the first field or Cancel, so a stray Enter changes nothing. A
 * risk to data has to be accepted with a checkbox, which a double click can't do, and again after any edit.
 */
export function Dialog({ title, verb, isDestructive, isLoading, run, close, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [{ isRunning, error, risks }, setProgress] = useState<{
    isRunning?: boolean;
    error?: string;
    risks?: string[];
  }>({});
  useLayoutEffect(() => dialog.current?.showModal(), []);

  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    if (isRunning || isLoading) return;
    setProgress({ isRunning: true });
    try {
      outcome.set(await run(risks && true));
      dialog.current?.close();
    } catch (failure) {
      const found = failure instanceof Unconfirmed ? failure.risks : undefined;
      if (!dialog.current?.open) outcome.set({ message: `${verb} failed`, warnings: found ?? [messageOf(failure)] });
      else setProgress(found ? { risks: found } : { error: messageOf(failure) });
    }
  }

  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={close}>
      <form onSubmit={submit} onInput={() => risks && setProgress({})}>
        <h2 id={titleId}>{title}</h2>
        {children}
        {error && <Note tone="bad">{error}</Note>}
        {risks && (
          <Note tone="bad">
            <strong>Nothing was changed, because this puts data at risk:</strong>
            {risks.map((risk) => (
              <p key={risk}>{risk}</p>
            ))}
          </Note>
        )}
        {risks && (
          <label class="check">
            <input type="checkbox" required onInput={(event) => event.stopPropagation()} />I accept this risk
          </label>
        )}
        <div class="actions">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button
            type="submit"
            class={isDestructive || risks ? 'danger' : 'primary'}
            aria-disabled={isRunning || isLoading}
          >
            {verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}

interface ActionProps {
  label: string;
  /** The name for screen readers, if many buttons have the same label. */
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

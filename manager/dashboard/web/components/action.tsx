// The buttons and dialogs through which the page changes the cluster, and the toast that reports the outcome.
import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext, useEffect, useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Plan, PlanRequest } from '../../../../shared/api/schemas.ts';
import { messageOf, Unconfirmed } from '../../../../shared/util/errors.ts';
import { call } from '../data/api.ts';
import { sleep, TYPING_MS, useLoaded } from '../data/hooks.ts';
import type { Accepted } from '../data/outcome.ts';
import { outcome, report } from '../data/outcome.ts';
import { useValue } from '../data/value.ts';
import { Note } from './basics.tsx';
import { PlanView } from './plan.tsx';

const OUTCOME_MS = 6000;

/**
 * `mayChange` says whether to show the action buttons. This is not access control: the manager itself refuses a
 * read-only token. `version` changes whenever the cluster does.
 */
export const LiveCluster = createContext<{ mayChange: boolean; version?: object | undefined }>({ mayChange: false });

/** The toast for the latest action. A toast with warnings stays until it is dismissed. */
export function LatestOutcome(): VNode {
  const shown = useValue(outcome);
  useEffect(() => {
    const timer =
      shown?.warnings?.length || shown?.isUnderWay ? undefined : setTimeout(() => outcome.set(undefined), OUTCOME_MS);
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

/** The browser gives the focus back to a dialog's button, which its own action may have removed. */
function keepFocus(): void {
  if (document.activeElement === document.body) document.querySelector('h1')?.focus({ preventScroll: true });
}

interface DialogProps {
  /** A function, if the title takes something from the plan. */
  title: string | ((plan: Plan | undefined) => string);
  verb: string;
  isDestructive?: boolean;
  /** The change, whose plan is shown first and kept up to date. Undefined while the form is not filled in. */
  request: PlanRequest | undefined;
  /** `force` is set when the user submits again, after being shown the risks that the manager refused for. */
  run(force: true | undefined, plan: Plan): Promise<Accepted>;
  close(): void;
  children?: ComponentChildren;
}

/**
 * A modal form that runs one action. The focus starts on the first field or Cancel, so a stray Enter changes nothing. A
 * risk to data has to be accepted with a checkbox, which a double click can't do, and again after any edit.
 */
export function Dialog({ title, verb, isDestructive, request, run, close, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [{ isRunning, error, risks }, setProgress] = useState<{
    isRunning?: boolean;
    error?: string;
    risks?: string[];
  }>({});
  const { version } = useContext(LiveCluster);
  const asked = JSON.stringify(request);
  const firstAsked = useRef(asked);
  const planned = useLoaded(asked, version, async (signal) => {
    // A plan for many replicas is hard work for the manager, so none is asked for in the middle of typing.
    if (asked !== firstAsked.current) await sleep(TYPING_MS);
    return request && call('POST /v1/plan/change', { body: request, signal });
  });
  const plan = planned.error ? undefined : planned.answer;
  useLayoutEffect(() => {
    dialog.current?.showModal();
    return () => void requestAnimationFrame(keepFocus);
  }, []);

  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    if (isRunning || !plan) return;
    setProgress({ isRunning: true });
    try {
      void report(await run(risks && true, plan));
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
        <h2 id={titleId}>{typeof title === 'string' ? title : title(plan)}</h2>
        {children}
        {plan && <PlanView plan={risks ? { ...plan, warnings: [] } : plan} />}
        {request && !plan && !planned.error && <p class="muted">Working out what this would do…</p>}
        {planned.error && <Note tone="bad">{planned.error}</Note>}
        {isRunning && <Note tone="busy">Waiting for the manager…</Note>}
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
            aria-disabled={isRunning || !plan}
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
  const button = useRef<HTMLButtonElement>(null);
  useLayoutEffect(() => () => void (document.activeElement === button.current && requestAnimationFrame(keepFocus)), []);
  if (!useContext(LiveCluster).mayChange) return null;
  return (
    <>
      <button type="button" ref={button} aria-label={name} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && children(() => setOpen(false))}
    </>
  );
}

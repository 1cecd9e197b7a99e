import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Note } from '../components/basics.tsx';
import { isRelayed, secret, secretOf } from '../data/api.ts';
import type { Live } from '../data/live.ts';

const NOT_A_TOKEN = 'that is not a whole Berth token: one is a single word that starts with berth1_';

function TokenForm({ refusal }: { refusal: string | undefined }): VNode {
  const [token, setToken] = useState('');
  const [fault, setFault] = useState<string>();

  function submit(event: Event): void {
    event.preventDefault();
    const found = secretOf(token);
    setFault(found ? undefined : NOT_A_TOKEN);
    if (found) secret.set(found);
  }

  return (
    <form onSubmit={submit}>
      <label>
        Token
        <input
          type="password"
          required
          autofocus
          autocomplete="off"
          placeholder="berth1_…"
          value={token}
          onInput={({ currentTarget }) => setToken(currentTarget.value)}
        />
      </label>
      {(fault ?? refusal) && <Note tone="bad">{fault ?? refusal}</Note>}
      <button type="submit" class="primary">
        Sign in
      </button>
      <p class="muted">
        <code>berth token read</code> makes one that can look, and <code>berth token admin</code> one that can change
        things. It is kept until this tab is closed.
      </p>
    </form>
  );
}

export function SignIn({ message }: NonNullable<Live['signedOut']>): VNode {
  return (
    <main class="gate">
      <div class="card padded">
        <img src="dashboard.svg" alt="" width={44} height={44} />
        <h1>{isRelayed() ? 'Not signed in' : 'Sign in to Berth'}</h1>
        {isRelayed() ? (
          <>
            <Note tone="bad">{message}</Note>
            <p class="muted">
              A link works only while the <code>berth ui</code> that printed it is running with a valid token.
            </p>
          </>
        ) : (
          <TokenForm refusal={message} />
        )}
      </div>
    </main>
  );
}

import type { VNode } from 'preact';

const STORED = 'berth-theme';

function storedTheme(): string {
  return localStorage.getItem(STORED) ?? 'auto';
}

export function applyTheme(): void {
  document.documentElement.dataset.theme = storedTheme();
}

export function ThemeChoice(): VNode {
  return (
    <select
      aria-label="Theme"
      value={storedTheme()}
      onChange={({ currentTarget }) => {
        localStorage.setItem(STORED, currentTarget.value);
        applyTheme();
      }}
    >
      <option value="auto">Auto</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}

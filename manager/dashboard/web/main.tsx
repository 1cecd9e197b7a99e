import { render } from 'preact';
import { App } from './app.tsx';
import { takeKeyFromAddress } from './data/api.ts';
import { applyTheme } from './parts/theme.tsx';

applyTheme();
takeKeyFromAddress();
render(<App />, document.getElementById('app') as HTMLElement);

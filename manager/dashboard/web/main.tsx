import { render } from 'preact';
import { App } from './app.tsx';
import { applyTheme } from './components/theme.tsx';
import { takeKeyFromAddress } from './data/api.ts';

applyTheme();
takeKeyFromAddress();
render(<App />, document.getElementById('app') as HTMLElement);

// What the manager, `berth ui` and the page agree on.

/** The page's files, by their path. They hold nothing of a cluster, so anyone may fetch them. */
export const PAGE_FILES = {
  '/': { name: 'index.html', type: 'text/html; charset=utf-8' },
  '/dashboard.js': { name: 'dashboard.js', type: 'text/javascript; charset=utf-8' },
  '/dashboard.css': { name: 'dashboard.css', type: 'text/css; charset=utf-8' },
  '/dashboard.svg': { name: 'dashboard.svg', type: 'image/svg+xml' },
} as const;

const CONTENT_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With no policy to make trusted values, the browser refuses to parse any string as HTML.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

export const PAGE_HEADERS = {
  'content-security-policy': CONTENT_POLICY.join('; '),
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'x-content-type-options': 'nosniff',
  'cache-control': 'no-store',
} as const;

/** On every answer of `berth ui`, where a token is of no use and the page must not ask for one. */
export const RELAY_HEADER = 'berth-relay';

/** What follows the address in the link that `berth ui` prints. A browser sends no fragment to any server. */
export const KEY_FRAGMENT = '#key=';

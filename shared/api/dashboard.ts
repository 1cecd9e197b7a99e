// What the manager, `berth ui` and the dashboard's page agree on.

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

/** Sent with every answer of `berth ui`, which supplies the token itself, so the page must not ask for one. */
export const RELAY_HEADER = 'berth-relay';

/**
 * Precedes the key in the link that `berth ui` prints. The key is in the fragment, which a browser sends to no server.
 */
export const KEY_FRAGMENT = '#key=';

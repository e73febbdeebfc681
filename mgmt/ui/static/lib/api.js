// Requests to the HTTP API, whose address is relative so that any path prefix works.

import { parse } from './json.js';

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} code @param {string} reason */
  constructor(status, code, reason) {
    super(reason);
    this.status = status;
    this.code = code;
    // An alarm's 503 is an answer; a proxy's, or a stopped node's, is not.
    this.unreachable = code === 'unreachable' || code === 'not_running' || (status >= 502 && code === '');
  }
}

/** Escapes each name in a path. @param {TemplateStringsArray} parts @param {(string | number)[]} names */
export const path = (parts, ...names) => String.raw({ raw: parts }, ...names.map(encodeURIComponent));

/** Is told when the node no longer knows this session. */
export const hooks = { loginRequired: () => {} };

/** @typedef {{ body?: unknown, headers?: Record<string, string>, signal?: AbortSignal }} Options a body that is no Blob is sent as JSON */

/** @param {string} method @param {string} url below /api/ @param {Options} [options] */
export async function send(method, url, { body, headers, signal } = {}) {
  // A browser resolves these segments, escaped or not: to purge the queue "." would delete the queue "contents".
  if (url.split('?')[0].split('/').some((segment) => segment === '.' || segment === '..')) {
    throw new ApiError(0, 'bad_name', 'A browser cannot ask for something named “.” or “..”. Use leveret ctl.');
  }
  const content = body === undefined || body instanceof Blob ? body : JSON.stringify(body);
  const response = await reach(fetch(`api/${url}`, {
    method, signal, body: content, cache: 'no-store', headers: { 'X-Leveret-UI': '1', 'Content-Type': 'application/json', ...headers },
  }));
  if (response.ok) return response;
  const problem = /** @type {{ error?: string, reason?: string }} */ (await response.json().catch(() => ({})));
  if (problem.error === 'login_required') hooks.loginRequired();
  throw new ApiError(response.status, problem.error ?? '', problem.reason ?? `The server answered ${response.status} ${response.statusText}`);
}

/** @template T @param {Promise<T>} transfer */
export async function reach(transfer) {
  try {
    return await transfer;
  } catch {
    throw new ApiError(0, 'unreachable', 'The node did not answer.');
  }
}

/** @template [T=unknown] @param {string} method @param {string} url @param {Options} [options] @returns {Promise<T>} */
export async function request(method, url, options) {
  const text = await reach((await send(method, url, options)).text());
  try {
    return /** @type {T} */ (text === '' ? null : parse(text));
  } catch {
    throw new ApiError(0, 'unreachable', 'The answer was cut short, or did not come from the node.');
  }
}

/** Hands the user a file. @param {Blob} content @param {string} name */
export function save(content, name) {
  const link = Object.assign(document.createElement('a'), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

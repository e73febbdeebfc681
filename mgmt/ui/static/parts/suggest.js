import { path } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { watch } from '../lib/live.js';
import { queryString } from '../lib/location.js';
import { input } from './form.js';

/**
 * Is an input that suggests names as they are typed, since there may be too many to list.
 * @template {string} K @param {Record<NoInfer<K>, string>} state @param {K} key @param {string} vhost @param {string} kind "queue" or "exchange"
 */
export function nameInput(state, key, vhost, kind) {
  const query = queryString({ page: 1, page_size: 20, columns: 'name', name: state[key] });
  /** @type {import('../lib/live.js').Resource<import('../lib/types.js').Page<{ name: string }>>} */
  const found = watch(path`${kind}s/${vhost}` + query, { slot: `suggestions ${key}`, every: Infinity });
  return [
    input(state, key, { list: `suggestions-${key}`, required: true }),
    h('datalist', { id: `suggestions-${key}` }, found.data?.items.map(({ name }) => name !== '' && h('option', { value: name }))),
  ];
}

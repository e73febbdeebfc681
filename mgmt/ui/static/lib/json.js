// JSON whose 64-bit integers stay exact: a header's id must not be shown, or saved, as a number near it.

const { rawJSON } = /** @type {{ rawJSON?: (text: string) => object }} */ (JSON);

/** @param {string} _ @param {unknown} value @param {{ source?: string }} [context] */
function keepDigits(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && rawJSON && context?.source ? rawJSON(context.source) : value;
}

/** An integer that a number cannot hold becomes an object which JSON.stringify writes as it was. @param {string} text @returns {unknown} */
export const parse = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);

/** @param {unknown} value @returns {value is Record<string, unknown>} */
export const isTable = (value) => value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;

/** @param {string} text */
export function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @typedef {{ kind: 'key' | 'string' | 'literal' | 'layout', text: string }} Token */

const maxIndent = 32;

/** Finds a string and any colon after it, an empty object or array, a bracket or a comma, or else a literal. */
const tokenPattern = /("(?:[^"\\]|\\.)*")(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;

/** Indents valid JSON without reading it, so that numbers, order and repeated keys stay as they were sent. @param {string} text */
export function layOut(text) {
  /** @type {Token[]} */
  const tokens = [];
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, maxIndent))}`;
  for (const [token, string, colon] of text.matchAll(tokenPattern)) {
    if (colon) {
      tokens.push({ kind: 'key', text: `${string}: ` });
    } else if (string) {
      tokens.push({ kind: 'string', text: string });
    } else if (token === '{' || token === '[' || token === ',') {
      if (token !== ',') depth++;
      tokens.push({ kind: 'layout', text: token + newLine() });
    } else if (token === '}' || token === ']') {
      depth--;
      tokens.push({ kind: 'layout', text: newLine() + token });
    } else {
      tokens.push({ kind: 'literal', text: token.replace(/\s/g, '') });
    }
  }
  return tokens;
}

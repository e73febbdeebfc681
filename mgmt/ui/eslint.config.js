import js from '@eslint/js';
import globals from 'globals';

const markupSinks = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe', 'srcdoc'];

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: 'error',
      'no-eval': 'error',
      'no-implied-eval': 'error',
      'no-shadow': 'error',
      'no-var': 'error',
      'prefer-const': 'error',
    },
  },
  {
    files: ['static/**'],
    // The browser's "name", "event" and the like would hide a missing import or parameter.
    languageOptions: { globals: { ...globals.browser, name: 'off', event: 'off', status: 'off', close: 'off', open: 'off', length: 'off', stop: 'off', top: 'off' } },
    rules: {
      'no-console': 'error',
      'no-nested-ternary': 'error',
      'no-restricted-properties': ['error', ...markupSinks.map((property) => ({ property, message: 'Text must never become markup.' }))],
    },
  },
  { files: ['test/**'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];

// A view is a function that describes the whole page. Drawing it changes only
// what differs, so scroll, focus and selection survive a refresh. A string
// always becomes a text node: there is no way to write markup.

/** @typedef {Record<string, unknown>} Props */
/** @typedef {Shape | string | number | boolean | null | undefined | Children} Child */
/** @typedef {{ [index: number]: Child, length: number }} Children */
/** @typedef {{ node: ChildNode, shape: Shape | string, children: Map<string, Drawn> }} Drawn */

export class Shape {
  /** @param {string} tag @param {Props} props @param {Child[]} children */
  constructor(tag, props, children) {
    this.tag = tag;
    this.props = props;
    this.children = children;
  }
}

/**
 * Describes an element. `key` tells it from its siblings, `style` is an object,
 * `oncreate` runs once it is in the page, and an event's handler is followed by a redraw.
 * @param {string} selector a tag and its classes, as in "td.number"
 * @param {(Props | Child)[]} rest props, if there are any, and then children
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const given = rest[0]?.constructor === Object ? /** @type {Props} */ (rest.shift()) : {};
  const props = { ...given, class: [...classes, given.class].filter(Boolean).join(' ') || null };
  return new Shape(tag, props, /** @type {Child[]} */ (rest));
}

/** @type {(() => void) | undefined} */
let draw;
let pending = false;
/** @type {(() => void)[]} */
const created = [];

/** @param {Element} root @param {() => Child} view */
export function mount(root, view) {
  /** @type {Map<string, Drawn>} */
  let drawn = new Map();
  draw = () => {
    const focused = document.activeElement;
    const dialog = focused?.closest('dialog');
    drawn = patchChildren(root, drawn, [view()]);
    // An element that moves among its siblings loses the focus.
    if (focused instanceof HTMLElement && focused.isConnected && document.activeElement === document.body) {
      focused.focus({ preventScroll: true });
    }
    // One that is removed, as when a form gives way to its result, would leave the focus behind the dialog.
    if (dialog && !focused?.isConnected) focusFirst(dialog, '.cancel');
    for (const run of created.splice(0)) run();
  };
  redraw();
}

/** @param {Element} within @param {string} selector */
export function focusFirst(within, selector) {
  /** @type {HTMLElement | null} */
  const found = within.querySelector(selector);
  found?.focus();
}

/** Draws once, before the next frame, however often it is called. */
export function redraw() {
  if (pending) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    draw?.();
  });
}

/**
 * Names each child by its key or else its place, so that one which comes and goes does not displace the rest.
 * @param {Child[]} children @param {string} prefix @param {Map<string, Shape | string>} into
 */
function flatten(children, prefix, into) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) {
      flatten(child, `${prefix}${index}.`, into);
    } else if (child instanceof Shape) {
      const name = `${prefix}${child.tag}:${child.props.key ?? index}`;
      into.set(into.has(name) ? `${name}#${index}` : name, child);
    } else if (child !== null && child !== undefined && typeof child !== 'boolean') {
      into.set(`${prefix}${index}`, String(child));
    }
  });
  return into;
}

/** @param {Element} parent @param {Map<string, Drawn>} before @param {Child[]} children */
function patchChildren(parent, before, children) {
  const wanted = flatten(children, '', new Map());
  for (const [name, old] of before) {
    if (!wanted.has(name)) old.node.remove();
  }
  /** @type {Map<string, Drawn>} */
  const after = new Map();
  let next = parent.firstChild;
  for (const [name, shape] of wanted) {
    const drawn = before.get(name) ?? create(parent, shape);
    patch(drawn, shape);
    if (drawn.node === next) next = next.nextSibling;
    else parent.insertBefore(drawn.node, next);
    after.set(name, drawn);
  }
  return after;
}

const svgNamespace = 'http://www.w3.org/2000/svg';

/** @param {Element} parent @param {Shape | string} shape @returns {Drawn} */
function create(parent, shape) {
  if (typeof shape === 'string') return { node: new Text(shape), shape, children: new Map() };
  const inSVG = shape.tag === 'svg' || parent.namespaceURI === svgNamespace;
  const node = inSVG ? document.createElementNS(svgNamespace, shape.tag) : document.createElement(shape.tag);
  const { oncreate } = shape.props;
  if (typeof oncreate === 'function') created.push(() => oncreate(node));
  return { node, shape: '', children: new Map() };
}

/** @param {Drawn} drawn @param {Shape | string} shape */
function patch(drawn, shape) {
  if (shape === drawn.shape) return;
  if (typeof shape === 'string') {
    drawn.node.nodeValue = shape;
  } else {
    const element = /** @type {HTMLElement} */ (drawn.node);
    const before = drawn.shape instanceof Shape ? drawn.shape.props : {};
    // Children come first, as a select takes only the value of an option that it has.
    drawn.children = patchChildren(element, drawn.children, shape.children);
    for (const name of Object.keys({ ...before, ...shape.props })) setProp(element, name, before[name], shape.props[name]);
  }
  drawn.shape = shape;
}

/** @param {Function} handler */
const thenRedraw = (handler) => (/** @type {Event} */ event) => {
  handler(event);
  redraw();
};

/** @param {HTMLElement} element @param {string} name @param {unknown} before @param {unknown} value */
function setProp(element, name, before, value) {
  if (name === 'value' || name === 'checked') {
    // The user changes these too, so the element is asked.
    if (before === undefined || Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? '');
  } else if (value === before || name === 'key' || name === 'oncreate') {
    return;
  } else if (name.startsWith('on')) {
    Reflect.set(element, name, typeof value === 'function' ? thenRedraw(value) : null);
  } else if (name === 'style') {
    // The security policy forbids the attribute, and allows this.
    Object.assign(element.style, value);
  } else if (name.startsWith('aria-') && typeof value === 'boolean') {
    element.setAttribute(name, String(value));
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? '' : String(value));
  }
}

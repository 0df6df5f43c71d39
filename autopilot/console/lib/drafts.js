// A draft is a plan in its configuration file format. Its keys may be vertex names, including `__proto__`.

export const isJsonEqual = (left, right) => JSON.stringify(left) === JSON.stringify(right);

export const getOwnProperty = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);

function setOwnProperty(object, key, value) {
  Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}

/** An empty `value` deletes its key, and each parent object that becomes empty. */
function setPath(draft, [key, ...subpath], value) {
  const child = subpath.length ? setPath(getOwnProperty(draft, key) ?? {}, subpath, value) : value;
  if (child === "" || (subpath.length && !Object.keys(child).length)) delete draft[key];
  else setOwnProperty(draft, key, child);
  return draft;
}

export const bindPath = (draft, ...path) => ({
  value: String(path.reduce(getOwnProperty, draft) ?? ""),
  setValue: (text) => setPath(draft, path, text),
});

/** Return a copy of `resources` with each bare number expanded to `{parallelism: number}`. */
export function expandShorthand(resources) {
  const draft = structuredClone(resources);
  for (const entries of [draft.operators ?? {}, draft.groups ?? {}]) {
    for (const [key, entry] of Object.entries(entries)) {
      if (typeof entry !== "object") setOwnProperty(entries, key, { parallelism: entry });
    }
  }
  return draft;
}

/** Return the key of `vertex` in a plan or policy: its name, or its id if that is in use or the name is ambiguous. */
export function getVertexKey(vertex, vertices, isKeyInUse) {
  const isAmbiguous = vertices.filter(({ name }) => name === vertex.name).length > 1;
  return isKeyInUse(vertex.id) || isAmbiguous ? vertex.id : vertex.name;
}

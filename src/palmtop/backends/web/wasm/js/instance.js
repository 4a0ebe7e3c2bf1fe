// Every thread has its own instance of the module, with its own stack, on the one memory.

/** Returns its exports. `relax` gives the core away for a moment, and `stamp` writes the time at an address. */
export async function instantiate({ module, memory, table, stack }, { relax = () => {}, stamp = () => {} }) {
  const env = {
    __linear_memory: memory,
    __indirect_function_table: new WebAssembly.Table({ element: "anyfunc", initial: table }),
    __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, stack),
    relax,
    stamp: (_, address) => stamp(Number(address)),
  };
  return (await WebAssembly.instantiate(module, { env })).exports;
}

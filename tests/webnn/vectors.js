// Runs graphs in the format of the conformance vectors. Tensors arrive and leave as {type, shape, data}.

export async function run(graphs) {
  const context = await navigator.ml.createContext({ deviceType: "cpu" });
  const results = [];
  for (const graph of graphs) results.push(await runOne(context, graph).catch(String));
  context.destroy();
  return results;
}

async function runOne(context, { inputs, operators, outputs }) {
  const builder = new MLGraphBuilder(context);
  const [operands, fed, read] = [{}, {}, {}];
  const describe = ({ type, shape }) => ({ dataType: type, shape });
  for (const [name, { tensor, constant }] of Object.entries(inputs)) {
    operands[name] = constant ? builder.constant(describe(tensor), tensor.data) : builder.input(name, describe(tensor));
    if (constant) continue;
    fed[name] = await context.createTensor({ ...describe(tensor), writable: true });
    context.writeTensor(fed[name], tensor.data);
  }
  const resolve = (value) => {
    if (typeof value !== "object") return Object.hasOwn(operands, value) ? operands[value] : value;
    if (Array.isArray(value)) return value.map(resolve);
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, resolve(item)]));
  };
  for (const { name, arguments: given, outputs: result } of operators) {
    operands[result] = builder[name](...given.flatMap(Object.values).map(resolve));
  }
  const graph = await builder.build(Object.fromEntries(Object.keys(outputs).map((name) => [name, operands[name]])));
  for (const [name, tensor] of Object.entries(outputs)) read[name] = await context.createTensor({ ...describe(tensor), readable: true });
  context.dispatch(graph, fed, read);
  for (const [name, { data }] of Object.entries(outputs)) await context.readTensor(read[name], data);
  graph.destroy();
  return outputs;
}

import @CLASS@

func example() throws {
    let model = try @CLASS@()
    // Put your own values in place of these zeros, with .init(floats:shape:) or .init(integers:shape:).
    let outputs = try model.run([
@INPUTS@
    ])
    for (name, tensor) in outputs {
        print(name, tensor.shape, tensor.floats?.prefix(4) ?? [])
    }
}

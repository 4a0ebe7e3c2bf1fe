import CoreML

func example() throws {
    let configuration = MLModelConfiguration()
    configuration.computeUnits = .@UNITS@
    // Xcode compiles the package, and writes this class for it.
    let model = try @CLASS@(configuration: configuration).model
    // Put your own values in place of these.
    let inputs = try MLDictionaryFeatureProvider(dictionary: [
@INPUTS@
    ])
    let outputs = try model.prediction(from: inputs)
    for name in outputs.featureNames {
        print(name, outputs.featureValue(for: name)?.multiArrayValue?.shape ?? [])
    }
}

import C@CLASS@Timing
import Foundation
import @CLASS@

/// Times the model on this device, and returns the JSON that `palmtop report` and `palmtop compare` read.
public func time@CLASS@(threads: Int = 0, warmup: Int = @WARMUP@, iterations: Int = @ITERATIONS@) throws -> Data {
    let inputs = Bundle.module.bundleURL.appendingPathComponent("timed.inputs").path
    let system = ProcessInfo.processInfo.operatingSystemVersionString
    var failed: Int32 = 0
    let text = @NAME@_time(
        @CLASS@.bundledWeights.path, inputs, system, Int32(threads), Int32(warmup), Int32(iterations), &failed)
    defer { free(text) }
    let result = text.map { String(cString: $0) } ?? "There is no memory left."
    if failed != 0 { throw @CLASS@.Failure(message: result) }
    return Data(result.utf8)
}

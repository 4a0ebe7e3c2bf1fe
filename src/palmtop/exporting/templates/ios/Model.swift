import C@CLASS@
import Foundation

/// A model compiled by palmtop. Several threads may call one. Its threads stop when it is released.
public final class @CLASS@: @unchecked Sendable {
    /// The message names the cause and the remedy. A model stays usable after a run that failed.
    public struct Failure: LocalizedError {
        public let message: String
        public var errorDescription: String? { message }

        public init(message: String) { self.message = message }

        init(_ error: palmtop_error) { message = text(error.message) }
    }

    /// The type of a tensor's elements. The raw values are those of `palmtop_type`.
    public enum Element: UInt32, Sendable {
        case bool = 1, uint8, int8, uint16, int16, uint32, int32, uint64, int64, float16, float32, float64

        public var bytes: Int { [1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8][Int(rawValue) - 1] }
    }

    /// Dense values in row-major order.
    public struct Tensor: Sendable {
        public var type: Element
        public var shape: [Int]
        public var data: Data

        public init(type: Element, shape: [Int], data: Data) {
            (self.type, self.shape, self.data) = (type, shape, data)
        }

        public init(zeros type: Element, shape: [Int]) {
            self.init(type: type, shape: shape, data: Data(count: max(0, shape.reduce(type.bytes, *))))
        }

        public init(floats: [Float], shape: [Int]) {
            self.init(type: .float32, shape: shape, data: floats.withUnsafeBytes { Data($0) })
        }

        public init(integers: [Int], shape: [Int]) {
            self.init(type: .int64, shape: shape, data: integers.withUnsafeBytes { Data($0) })
        }

        /// The values, or nil if the type is not float32.
        public var floats: [Float]? { type == .float32 ? values() : nil }

        /// The values, or nil if the type is not int64.
        public var integers: [Int]? { type == .int64 ? values() : nil }

        private func values<Value>() -> [Value] { data.withUnsafeBytes { Array($0.bindMemory(to: Value.self)) } }
    }

    public struct Statistics: Sendable {
        public let threads: Int, runs: Int, failures: Int
        public let loadSeconds: Double, totalSeconds: Double, lastSeconds: Double
        /// What runs the model, as "name=value" lines.
        public let details: String
    }

    public static let bundledWeights = Bundle.module.bundleURL.appendingPathComponent("@NAME@.weights")

    private let model: OpaquePointer

    /// The weights are mapped, not copied. 0 threads means the number given at export, or else the fast cores.
    public init(weights: URL = bundledWeights, threads: Int = 0, options: [String: String] = [:]) throws {
        let texts: [String] = [weights.path] + options.map { "\($0.key)=\($0.value)" }
        let pointers: [UnsafePointer<CChar>?] = texts.map(copied) + [nil]
        defer { pointers.forEach(release) }
        var error = palmtop_error()
        let created: OpaquePointer? = pointers.withUnsafeBufferPointer { list in
            var settings = palmtop_settings()
            settings.weights_path = list[0]
            settings.options = list.baseAddress! + 1
            settings.threads = Int32(clamping: threads)
            return @NAME@_create(&settings, &error)
        }
        guard let created else { throw Failure(error) }
        model = created
    }

    deinit { @NAME@_destroy(model) }

    /// Runs the model and returns its outputs by name. An input that has a default may be left out.
    public func run(_ inputs: [String: Tensor]) throws -> [String: Tensor] {
        let given = inputs.map { name, tensor -> palmtop_tensor in
            var raw = palmtop_tensor()
            let copy = UnsafeMutableRawBufferPointer.allocate(byteCount: tensor.data.count + 1, alignment: 16)
            copy.copyBytes(from: tensor.data)
            (raw.name, raw.data, raw.bytes) = (copied(name), copy.baseAddress, tensor.data.count)
            (raw.type, raw.rank) = (palmtop_type(rawValue: tensor.type.rawValue), Int32(tensor.shape.count))
            let sizes = Array(tensor.shape.prefix(Int(PALMTOP_MAX_RANK)))
            withUnsafeMutableBytes(of: &raw.shape) { shape in sizes.withUnsafeBytes { shape.copyMemory(from: $0) } }
            return raw
        }
        defer {
            for raw in given {
                release(raw.name)
                raw.data.deallocate()
            }
        }
        let count = @NAME@_describe().pointee.output_count
        var outputs = [palmtop_tensor](repeating: palmtop_tensor(), count: count)
        var error = palmtop_error()
        guard @NAME@_run(model, given, given.count, &outputs, count, &error) == PALMTOP_OK else { throw Failure(error) }

        var results: [String: Tensor] = [:]
        for raw in outputs {
            let shape = withUnsafeBytes(of: raw.shape) { Array($0.bindMemory(to: Int.self).prefix(Int(raw.rank))) }
            let data = Data(bytesNoCopy: raw.data, count: raw.bytes, deallocator: .free)
            let type = Element(rawValue: raw.type.rawValue)!
            results[String(cString: raw.name)] = Tensor(type: type, shape: shape, data: data)
        }
        return results
    }

    public var statistics: Statistics {
        var read = palmtop_statistics()
        @NAME@_read_statistics(model, &read)
        return Statistics(
            threads: Int(read.threads), runs: Int(read.runs), failures: Int(read.failures),
            loadSeconds: read.load_seconds, totalSeconds: read.total_seconds, lastSeconds: read.last_seconds,
            details: text(read.details))
    }
}

private func copied(_ text: String) -> UnsafePointer<CChar>? { UnsafePointer(text.withCString { strdup($0) }) }

private func release(_ text: UnsafePointer<CChar>?) { free(UnsafeMutablePointer(mutating: text)) }

/// Makes a string from a C array of characters, which Swift sees as a tuple.
private func text<Characters>(_ characters: Characters) -> String {
    withUnsafeBytes(of: characters) { String(decoding: $0.prefix { $0 != 0 }, as: UTF8.self) }
}

import @CLASS@Timing
import XCTest

final class @CLASS@Tests: XCTestCase {
    /// The report is attached to the test's result, and left in the temporary folder.
    func testLatency() throws {
        let file = FileManager.default.temporaryDirectory.appendingPathComponent("@NAME@_report.json")
        try time@CLASS@().write(to: file)
        print("Saved the report to \(file.path)")
        #if os(iOS)
            let attachment = XCTAttachment(contentsOfFile: file)
            attachment.lifetime = .keepAlways
            add(attachment)
        #endif
    }
}

// swift-tools-version:5.7
import PackageDescription

let package = Package(
    name: "@CLASS@",
    platforms: [.iOS(.v15)],
    products: [
        .library(name: "@CLASS@", targets: ["@CLASS@"]),
        .library(name: "@CLASS@Timing", targets: ["@CLASS@Timing"]),
    ],
    targets: [
        .binaryTarget(name: "@CLASS@Core", path: "@CLASS@Core.xcframework"),
        .target(name: "C@CLASS@", dependencies: ["@CLASS@Core"]),
        .target(name: "@CLASS@", dependencies: ["C@CLASS@"], resources: [.copy("@NAME@.weights")]),
        .target(name: "C@CLASS@Timing", dependencies: ["C@CLASS@"]),
        .target(name: "@CLASS@Timing", dependencies: ["@CLASS@", "C@CLASS@Timing"], resources: [.copy("timed.inputs")]),
        .testTarget(name: "@CLASS@Tests", dependencies: ["@CLASS@Timing"]),
    ]
)

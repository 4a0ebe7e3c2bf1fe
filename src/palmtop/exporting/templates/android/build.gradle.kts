plugins {
    id("com.android.library")
}

android {
    namespace = "palmtop.@NAME@"
    compileSdk = 35
    defaultConfig {
        minSdk = @API_LEVEL@
        consumerProguardFiles("consumer-rules.pro")
    }
}

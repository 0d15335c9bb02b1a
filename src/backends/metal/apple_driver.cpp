// The driver on Apple's metal-cpp. Every call that may make an autoreleased object runs inside a pool.
#define NS_PRIVATE_IMPLEMENTATION
#define MTL_PRIVATE_IMPLEMENTATION
#include <Foundation/Foundation.hpp>
#include <Metal/Metal.hpp>
#include <mutex>
#include <utility>

#include "backends/metal/driver.h"
#include "base/error.h"

namespace skerry::metal {
namespace {

using NS::SharedPtr;

SharedPtr<NS::AutoreleasePool> make_pool() { return NS::TransferPtr(NS::AutoreleasePool::alloc()->init()); }

NS::String* text(const std::string& string) { return NS::String::string(string.c_str(), NS::UTF8StringEncoding); }

std::string reason(const NS::Error* error) {
  return error != nullptr ? error->localizedDescription()->utf8String() : "Metal gave no reason";
}

// Keeps buffers wired, so that no command buffer pays to map a model again. Any thread may drop a buffer.
struct Residency {
  void commit() {
    const std::lock_guard lock(mutex);
    if (!std::exchange(changed, false)) return;
    set->commit();
    set->requestResidency();
  }

  SharedPtr<MTL::ResidencySet> set;
  std::mutex mutex;
  bool changed = false;
};

struct AppleMemory final : Memory {
  AppleMemory(MTL::Buffer* made, Residency& residency) : buffer(NS::TransferPtr(made)), residency(residency) {
    const std::lock_guard lock(residency.mutex);
    residency.set->addAllocation(buffer.get());
    residency.changed = true;
  }

  ~AppleMemory() override {
    const auto pool = make_pool();
    const std::lock_guard lock(residency.mutex);
    residency.set->removeAllocation(buffer.get());
    residency.set->commit();
  }

  std::byte* contents() override { return static_cast<std::byte*>(buffer->contents()); }

  SharedPtr<MTL::Buffer> buffer;
  Residency& residency;
};

struct ApplePipeline final : Pipeline {
  int max_threads() const override { return static_cast<int>(state->maxTotalThreadsPerThreadgroup()); }

  SharedPtr<MTL::ComputePipelineState> state;
};

class AppleCommands final : public Commands {
 public:
  explicit AppleCommands(MTL::CommandQueue& queue) : buffer_(NS::RetainPtr(queue.commandBuffer())) {
    require(buffer_.get() != nullptr, "Metal gave no command buffer");
    encoder_ = NS::RetainPtr(buffer_->computeCommandEncoder(MTL::DispatchTypeConcurrent));
    require(encoder_.get() != nullptr, "Metal gave no compute encoder");
  }

  // Metal aborts if an open encoder is released.
  ~AppleCommands() override {
    if (encoder_) encoder_->endEncoding();
  }

  void set_pipeline(const Pipeline& pipeline) override {
    encoder_->setComputePipelineState(static_cast<const ApplePipeline&>(pipeline).state.get());
  }
  void set_bytes(int index, std::span<const std::byte> bytes) override {
    encoder_->setBytes(bytes.data(), bytes.size(), index);
  }
  void set_buffer(int index, const Memory& memory, size_t offset) override {
    encoder_->setBuffer(static_cast<const AppleMemory&>(memory).buffer.get(), offset, index);
  }
  void set_threadgroup_bytes(size_t bytes) override { encoder_->setThreadgroupMemoryLength(bytes, 0); }
  void dispatch(const Grid& groups, int threads) override {
    encoder_->dispatchThreadgroups(MTL::Size(groups.x, groups.y, groups.z), MTL::Size(threads, 1, 1));
  }
  void barrier() override { encoder_->memoryBarrier(MTL::BarrierScopeBuffers); }
  void push_debug_group(const std::string& label) override {
    const auto pool = make_pool();
    encoder_->pushDebugGroup(text(label));
  }
  void pop_debug_group() override { encoder_->popDebugGroup(); }

  void commit() override {
    const auto pool = make_pool();
    encoder_->endEncoding();
    encoder_.reset();
    buffer_->commit();
  }

  std::string wait() override {
    const auto pool = make_pool();
    buffer_->waitUntilCompleted();
    return buffer_->status() == MTL::CommandBufferStatusCompleted ? "" : reason(buffer_->error());
  }

  double gpu_seconds() const override { return buffer_->GPUEndTime() - buffer_->GPUStartTime(); }

 private:
  SharedPtr<MTL::CommandBuffer> buffer_;
  SharedPtr<MTL::ComputeCommandEncoder> encoder_;
};

// Unlike the system's default device, this needs no window server.
SharedPtr<MTL::Device> find_gpu() {
  const auto pool = make_pool();
  if (!NS::ProcessInfo::processInfo()->isOperatingSystemAtLeastVersion({15, 0, 0})) return {};
  const SharedPtr<NS::Array> devices = NS::TransferPtr(MTL::CopyAllDevices());
  for (NS::UInteger i = 0; devices && i < devices->count(); ++i) {
    auto* device = devices->object<MTL::Device>(i);
    if (device->supportsFamily(MTL::GPUFamilyApple7)) return NS::RetainPtr(device);
  }
  return {};
}

class AppleDriver final : public Driver {
 public:
  AppleDriver() : device_(find_gpu()) {
    require(device_.get() != nullptr, "metal needs macOS 15 or later and an M1 or later, and found no such GPU");
    const auto pool = make_pool();
    gpu_ = {"metal", device_->name()->utf8String(), device_->maxBufferLength(), device_->recommendedMaxWorkingSetSize(),
            device_->supportsFamily(MTL::GPUFamilyMetal4) && device_->supportsFamily(MTL::GPUFamilyApple10)};
    queue_ = NS::TransferPtr(device_->newCommandQueue());
    NS::Error* error = nullptr;
    const auto descriptor = NS::TransferPtr(MTL::ResidencySetDescriptor::alloc()->init());
    residency_.set = NS::TransferPtr(device_->newResidencySet(descriptor.get(), &error));
    if (!queue_ || !residency_.set) fail("cannot make a queue on {}: {}", gpu_.description, reason(error));
    queue_->addResidencySet(residency_.set.get());
  }

  const Gpu& gpu() const override { return gpu_; }

  std::unique_ptr<Memory> allocate(size_t bytes) override {
    const auto pool = make_pool();
    return adopt(device_->newBuffer(bytes, MTL::ResourceStorageModeShared));
  }

  std::unique_ptr<Memory> wrap(std::span<const std::byte> pages) override {
    const auto pool = make_pool();
    return adopt(device_->newBuffer(pages.data(), pages.size(), MTL::ResourceStorageModeShared, nullptr));
  }

  std::unique_ptr<Pipeline> compile(const std::string& source, const std::string& kernel, Language language) override {
    const auto pool = make_pool();
    const auto options = NS::TransferPtr(MTL::CompileOptions::alloc()->init());
    options->setLanguageVersion(language == Language::metal4 ? MTL::LanguageVersion4_0 : MTL::LanguageVersion3_2);
    options->setMathMode(MTL::MathModeSafe);
    options->setMathFloatingPointFunctions(MTL::MathFloatingPointFunctionsPrecise);
    NS::Error* error = nullptr;
    const auto library = NS::TransferPtr(device_->newLibrary(text(source), options.get(), &error));
    if (!library) fail("{}", reason(error));
    const auto function = NS::TransferPtr(library->newFunction(text(kernel)));
    require(function.get() != nullptr, "the library has no kernel named {}", kernel);
    auto pipeline = std::make_unique<ApplePipeline>();
    pipeline->state = NS::TransferPtr(device_->newComputePipelineState(function.get(), &error));
    if (!pipeline->state) fail("{}", reason(error));
    return pipeline;
  }

  std::unique_ptr<Commands> begin() override {
    const auto pool = make_pool();
    residency_.commit();
    return std::make_unique<AppleCommands>(*queue_.get());
  }

  std::string start_capture(const std::string& path) override {
    const auto pool = make_pool();
    const auto descriptor = NS::TransferPtr(MTL::CaptureDescriptor::alloc()->init());
    descriptor->setCaptureObject(device_.get());
    descriptor->setDestination(MTL::CaptureDestinationGPUTraceDocument);
    descriptor->setOutputURL(NS::URL::fileURLWithPath(text(path)));
    NS::Error* error = nullptr;
    return MTL::CaptureManager::sharedCaptureManager()->startCapture(descriptor.get(), &error) ? "" : reason(error);
  }

  void stop_capture() override {
    const auto pool = make_pool();
    MTL::CaptureManager::sharedCaptureManager()->stopCapture();
  }

 private:
  std::unique_ptr<Memory> adopt(MTL::Buffer* buffer) {
    return buffer != nullptr ? std::make_unique<AppleMemory>(buffer, residency_) : nullptr;
  }

  SharedPtr<MTL::Device> device_;
  SharedPtr<MTL::CommandQueue> queue_;
  Residency residency_;
  Gpu gpu_;
};

}  // namespace

bool has_apple_gpu() { return find_gpu().get() != nullptr; }

std::unique_ptr<Driver> open_apple_driver() { return std::make_unique<AppleDriver>(); }

}  // namespace skerry::metal

// The webcam, one JPEG at a time.

const REASONS = {
  NotAllowedError: "The webcam was not allowed. Allow it in the browser's settings for this page.",
  NotFoundError: "There is no webcam. Connect one, or choose a photo.",
};

export async function openCamera() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the webcam only on HTTPS or localhost.");
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  const canvas = document.createElement("canvas");
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    await video.play();
  } catch (error) {
    throw new Error(REASONS[error.name] ?? "The webcam cannot be started. Close other programs that use it.");
  }
  return {
    async frame() {
      await new Promise(requestAnimationFrame);  // which also pauses while the tab is hidden
      Object.assign(canvas, { width: video.videoWidth, height: video.videoHeight });
      canvas.getContext("2d").drawImage(video, 0, 0);
      const blob = await new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.9));
      if (!blob || !video.srcObject.active) throw new Error("The webcam has stopped. Start it again.");
      return blob;
    },
    close() {
      for (const track of video.srcObject.getTracks()) track.stop();
    },
  };
}

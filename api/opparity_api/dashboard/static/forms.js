// Conveniences only: every form works without this.

// A second click would drop the first reply, which may hold a secret that is shown once.
const DOUBLE_CLICK_MS = 3000;
for (const form of document.forms) {
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < DOUBLE_CLICK_MS) event.preventDefault();
    else sentAt = event.timeStamp;
  });
}

// Browsers have a clipboard only over HTTPS and on loopback.
for (const button of navigator.clipboard ? document.querySelectorAll(".copyable button") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const copying = navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = await copying.then(() => "Copied", () => "Refused");
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
